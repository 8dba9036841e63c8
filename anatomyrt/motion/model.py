"""The motion model: how one patient's skin, organs and points move over a breath."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from anatomyrt.arrays import Array
from anatomyrt.errors import InputError
from anatomyrt.geometry.grid import Volume
from anatomyrt.geometry.surface import Surface
from anatomyrt.motion.correlation import (
    DEFAULT_VARIANT,
    VARIANTS,
    Correlation,
    TrainingData,
    check_variant,
    fit_correlation,
)
from anatomyrt.motion.cycle import directional_fields, time_shares
from anatomyrt.motion.patches import Patches
from anatomyrt.motion.targets import Outline, Targets, choose_targets, holds_motion

SKIN = "Skin"
LUNGS = ("Lung_L", "Lung_R")
DRAWN, CORRECTED, AUTOMATIC, PROPAGATED = "given", "corrected", "automatic", "propagated"
"""Where a phase's contour came from, as files store it. Show it with `source_label`."""
GRAM_VERTICES = 1500
"""Each structure weighs in the decomposition as if it had this many vertices, the default."""


@dataclass(frozen=True, eq=False)
class Track:
    """A surface or a set of points, followed through the phases."""

    reference: Surface
    """At the mid-position: the mean over time."""
    displacements: Array
    """(phases, vertices, 3), from the reference: I_j of Eq. 1, for what lies inside."""
    sources: tuple[str, ...]
    """For each phase: `DRAWN`, `CORRECTED`, `AUTOMATIC` or `PROPAGATED`."""

    @classmethod
    def through(
        cls, shape: Surface, positions: Array, percents: Array, sources: Sequence[str]
    ) -> Self:
        """From the vertices' positions on every phase, with the triangles of `shape`."""
        middle = np.tensordot(time_shares(percents), positions, 1)
        return cls(shape.with_vertices(middle), positions - middle, tuple(sources))

    def at(self, weights: Array) -> Surface:
        """Where a mix of the phases puts it."""
        moved = self.reference.vertices + np.tensordot(weights, self.displacements, 1)
        return self.reference.with_vertices(moved)

    def on_phase(self, index: int) -> Surface:
        """Its surface on the phase of this index."""
        return self.reference.with_vertices(self.reference.vertices + self.displacements[index])

    @property
    def mean_outward_mm(self) -> Array:
        """(phases,): the mean outward displacement."""
        return np.asarray((self.displacements * self.reference.normals).sum(axis=2).mean(axis=1))

    @property
    def volumes_cc(self) -> Array:
        """On each phase."""
        return np.array([self.on_phase(j).volume_cc for j in range(len(self.sources))])

    @property
    def centres(self) -> Array:
        """(phases, 3): a closed surface's centre of mass, or the mean of a set of points."""
        if not len(self.reference.triangles):
            return np.asarray((self.reference.vertices + self.displacements).mean(axis=1))
        return np.array([self.on_phase(j).centre_of_mass for j in range(len(self.sources))])


@dataclass(frozen=True, eq=False)
class MotionModel:
    """One patient's motion over a breath, and its correlation with the skin's."""

    percents: Array
    """The phases, in breathing order."""
    skin: Track
    """The open surface that faces away from the couch."""
    up: Array
    """The unit vector from the couch to the ceiling."""
    patches: Patches
    """The skin's 14 × 11 patches."""
    structures: dict[str, Track]
    """The lungs and every contour, by name."""
    points: dict[str, Track]
    """Each has one vertex."""
    correlations: dict[str, Correlation]
    """By variant."""
    interior: Track | None = None
    """A lattice of points through the lungs, where the images were registered."""
    ct: Volume | None = None
    """A reduced copy of one phase, for adapting to another day."""
    ct_phase: int = 0
    """The index of that phase."""
    notes: tuple[str, ...] = ()
    """What to know or check before using it."""
    chosen_targets: Targets | None = None
    """As settled when the model was built. A model of format 1 holds none."""
    case_id: str = ""
    """A pseudonym for the 4DCT."""
    synthetic: bool = False
    """Whether the patient is a phantom."""
    kinds: dict[str, str] = field(default_factory=dict)
    """The contours' ROI types, by name. A model of format 1 holds none."""
    frame_id: str = ""
    """A pseudonym for the DICOM frame of reference that it lies in, if that is known."""

    @property
    def targets(self) -> Targets:
        if self.chosen_targets is not None:
            return self.chosen_targets
        drawn = {n: t.reference.vertices for n, t in self.structures.items() if n not in LUNGS}
        return choose_targets({n: Outline("", (v.min(0), v.max(0))) for n, v in drawn.items()})

    @property
    def phasic(self) -> Array:
        """The skin's displacement from its mid-position, S_j of Eq. 2: (phases, patches, 3)."""
        return self.patches.average(self.skin.displacements)

    @property
    def directional(self) -> Array:
        """Its change over a tenth of a breath, A_j of Eq. 3: (phases, patches, 3)."""
        return directional_fields(self.percents, self.phasic)

    @property
    def patch_motion_mm(self) -> Array:
        """(patches,): peak to peak."""
        phasic = self.phasic
        return np.asarray(np.linalg.norm(phasic[:, None] - phasic, axis=3).max(axis=(0, 1)))

    @property
    def exhale(self) -> int:
        """The index of end-exhale."""
        return int(inhalation(self.skin, self.structures).argmin())

    def exhale_of(self, name: str) -> int:
        """The index of the phase where a structure or point, which may lag, ends its exhale."""
        centres, level = self.track(name).centres, inhalation(self.skin, self.structures)
        inwards = (level - level.mean()) @ centres
        return int((centres @ inwards).argmin())

    def weights(self, phasic: Array, directional: Array, variant: str = DEFAULT_VARIANT) -> Array:
        """The mix of phases that these skin fields predict; pass it to any track's `at`."""
        check_variant(variant)
        return self.correlations[variant].weights(phasic, directional)

    def track(self, name: str) -> Track:
        """A structure or point by name."""
        tracks = self.points | self.structures
        if name not in tracks:
            raise InputError(f"The model has no {name!r}: choose from {', '.join(tracks)}.")
        return tracks[name]

    def fixed_surface(self, name: str) -> Surface | None:
        """An ITV or a PTV as it was drawn. None for tissue, and for one drawn on several phases."""
        drawn = drawn_once(self.structures[name])
        return drawn if holds_motion(name, self.kinds.get(name, "")) else None

    def centre_errors(self, name: str, variant: str = DEFAULT_VARIANT) -> Array:
        """(phases, 3): the cross-validation residuals of a centre, a guide to its uncertainty."""
        centres = self.track(name).centres
        return np.asarray(self.correlations[variant].held_out_weights @ centres - centres)


def drawn_once(track: Track) -> Surface | None:
    """Its surface on the one phase that it was not propagated to, if there is just one."""
    drawn = [index for index, source in enumerate(track.sources) if source != PROPAGATED]
    return track.on_phase(drawn[0]) if len(drawn) == 1 else None


def source_label(source: str) -> str:
    return "drawn" if source == DRAWN else source


def lung_volumes_cc(structures: Mapping[str, Track]) -> Array:
    """(phases,): both lungs together."""
    return np.asarray(sum(structures[name].volumes_cc for name in LUNGS if name in structures))


def inhalation(skin: Track, structures: Mapping[str, Track]) -> Array:
    """(phases,): how far the lungs are along their main motion, which is least at end-exhale.

    Their volume gives only the direction: it also follows the heart, the hila and any part beyond
    the scan, so its minimum can miss by a phase. The skin stands in where there are no lungs.
    """
    lungs = [structures[name].displacements for name in LUNGS if name in structures]
    if not lungs:
        return skin.mean_outward_mm
    motion = np.concatenate(lungs, axis=1).reshape(len(skin.sources), -1)
    motion = motion - motion.mean(axis=0)
    level = np.linalg.eigh(motion @ motion.T)[1][:, -1]
    return np.asarray(level if level @ lung_volumes_cc(structures) > 0 else -level)


def fit_correlations(
    percents: Array,
    skin: Track,
    patches: Patches,
    structures: Mapping[str, Track],
    points: Mapping[str, Track],
) -> dict[str, Correlation]:
    """Every variant. The points together weigh as much as one structure."""
    groups = [track.displacements for track in structures.values()]
    if points:
        groups.append(np.concatenate([track.displacements for track in points.values()], axis=1))
    gram = sum(np.tensordot(g, g, ((1, 2), (1, 2))) * GRAM_VERTICES / g.shape[1] for g in groups)
    phasic = patches.average(skin.displacements)
    data = TrainingData(percents, phasic, inhalation(skin, structures), np.asarray(gram))
    return {variant: fit_correlation(variant, data, patches.roi) for variant in VARIANTS}
