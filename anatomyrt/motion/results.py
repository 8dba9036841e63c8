"""What building, adapting, tracking and exporting an ITV report. Positions are in LPS mm."""

from collections.abc import Mapping, Sequence
from dataclasses import field

import numpy as np

from anatomyrt.arrays import Array
from anatomyrt.motion.camera import CameraFit
from anatomyrt.motion.cycle import hysteresis_mm
from anatomyrt.motion.estimate import NOT_TRACKING, SessionReference, XrayCheck
from anatomyrt.motion.model import MotionModel, Track
from anatomyrt.results import Result

AXES = ("LR", "AP", "SI")
AT_TARGET = "Sorting artefact at the level of"
"""How the note begins that reports and terminals show before all else."""


class Artefact(Result):
    """A seam between two slices of one phase, which show different states of the breath."""

    phase: float
    """In percent."""
    z_mm: float
    """The seam's height."""
    slice: int
    """The slice just above it, counted from 1 at the inferior end."""
    slab_mm: list[float]
    """The z of both ends of the mis-sorted slab. Both are the seam's if it has no partner."""
    strength: float
    """The jump, in multiples of the smallest that is reported."""
    targets: list[str] = field(default_factory=list)
    """Those that lie at its level."""


class StructureMotion(Result):
    """How one structure or point moves over the breath."""

    sources: list[str]
    """Of each phase's contour: "given" (drawn), "corrected", "automatic" or "propagated"."""
    volume_cc: float | None
    """At the mid-position; None for a point."""
    mid_position_mm: list[float]
    """The centre of mass at the mid-position."""
    centres_mm: list[list[float]]
    """The centre of mass on each phase."""
    excursion_mm: dict[str, float]
    """Peak to peak, along LR, AP and SI."""
    peak_to_peak_mm: float
    """The greatest distance between two phases' centres."""
    hysteresis_mm: float
    """The widest gap between the paths of inhalation and exhalation."""

    @property
    def side_mm(self) -> float:
        """Of a cube with its volume; 0 for a point."""
        return float(10 * (self.volume_cc or 0) ** (1 / 3))


class VariantFit(Result):
    """What cross-validation chose for one of SurMod, SurphaMod and RoiMod."""

    modes: int
    """The number of principal components: K in Eq. 8."""
    ridge: float
    """The regularisation of the inverse in Eq. 9."""


class MotionResult(Result):
    """What every result holds."""

    case_id: str | None = None
    """A pseudonym for the 4DCT."""
    notes: list[str]
    """What to know or check before using the result."""
    synthetic: bool = False
    """Whether the patient is a phantom."""


class PatientMotion(MotionResult):
    """What every result on a 4DCT holds."""

    phases: list[float]
    """In percent, in breathing order."""
    target: str | None
    """The one that is gated on; None if there is none, or several could be."""
    targets: list[str] = field(default_factory=list)
    """Those that get an ITV."""


class ModelSummary(PatientMotion):
    """What a motion model holds."""

    target_candidates: list[str] = field(default_factory=list)
    """What could be gated on."""
    end_exhale: float | None = None
    """Its phase, in percent."""
    structures: Mapping[str, StructureMotion]
    """By name."""
    points: Mapping[str, StructureMotion]
    """By name."""
    variants: Mapping[str, VariantFit]
    """By name."""


class BuildResult(ModelSummary):
    """A model that was built."""

    model: str
    """Its file."""
    model_id: str | None = None
    """The start of that file's SHA-256."""
    computed: list[str]
    """The steps that were run."""
    reused: list[str]
    """The steps that came from the cache."""


class AdaptedMotion(StructureMotion):
    """A structure on another day. One that the planning model lacked has no change."""

    planned_volume_cc: float | None = None
    """Its volume in the planning model."""
    shift_mm: list[float] | None = None
    """Of its mid-position, from the planning model's."""


class AdaptResult(ModelSummary):
    """A model that was adapted to another day."""

    structures: Mapping[str, AdaptedMotion]
    """By name."""
    model: str
    """Its file."""
    model_id: str | None = None
    """The start of that file's SHA-256."""
    adapted_on: float
    """The phase of the day's CT, in percent."""


class TargetMotion(StructureMotion):
    """A target with its exported contours."""

    itv: str
    """The name of its ITV."""
    itv_cc: float
    """The ITV's volume."""
    mid_position: str
    """The name of its mid-position contour."""
    volumes_cc: list[float]
    """Its own volume on each phase."""


class ItvResult(PatientMotion):
    """An export of ITVs and mid-position contours."""

    structures: Mapping[str, TargetMotion]
    """By the target's name."""
    reference_phase: float
    """The phase whose CT the RTSTRUCT refers to, in percent."""
    artefacts: list[Artefact] = field(default_factory=list)
    """The scan's sorting artefacts. Those at a target come first."""
    patient: str = ""
    """The case id, with the patient's name if that was asked for."""
    structure_sets: list[str] = field(default_factory=list)
    """A line on each set of contours that was used."""
    rtstruct: str
    """The RTSTRUCT file."""
    segmentation: str
    """The same contours as a .seg.nrrd file."""
    trajectory: str
    """The CSV of centres by phase."""
    report: str | None
    """The HTML report, if one was written."""


class TrackResult(MotionResult):
    """A recording that was tracked."""

    model_id: str | None = None
    """The start of the model file's SHA-256."""
    target: str
    """What was gated on."""
    frames: int
    """In the recording."""
    tracked: int
    """The frames that gave a position."""
    not_tracking: dict[str, int]
    """The other frames, by reason."""
    gate_open: int
    """The frames on which the gate was open."""
    gate_closed: dict[str, int]
    """The other frames, by reason."""
    duty_cycle: float | None = None
    """The share of the time that the gate was open, after start-up or the reference."""
    gate_percent: float | None = None
    """The phase on which the gate is centred."""
    gate_centre_mm: list[float]
    """The target's centre on that phase."""
    excursion_mm: list[float] | None
    """Of the tracked target, peak to peak along x, y and z, from any reference on."""
    median_uncertainty_mm: float | None
    """Of the frames' 95% radii."""
    xrays_used: int
    """The X-ray positions that corrected the drift."""
    xrays: list[XrayCheck] = field(default_factory=list)
    """Every X-ray position, with its residual and whether it raised an alarm."""
    reference: SessionReference | None = None
    """The session's reference, if one was captured."""
    camera: CameraFit | None = None
    """The camera's units and pose, if the reference found them."""
    transform: str | None = None
    """The file that holds that pose."""
    frame_ms: dict[str, float]
    """The "median" and "p99" of the time taken for a frame."""
    trajectory: str
    """The CSV with a row for each frame."""
    contours: str | None
    """The folder of meshes, if any was written."""
    report: str | None
    """The HTML report, if one was written."""

    @property
    def frames_by_state(self) -> dict[str, int]:
        """Every frame, by whether it was tracked and why its gate was closed."""
        closed = {r: n for r, n in self.gate_closed.items() if r != NOT_TRACKING}
        return (
            {"Tracking, gate open": self.gate_open}
            | {f"Tracking, gate closed: {reason}": n for reason, n in closed.items()}
            | {f"Not tracking: {reason}": n for reason, n in self.not_tracking.items()}
        )


def split_notes(notes: Sequence[str]) -> tuple[list[str], list[str]]:
    """Those on an artefact at a target, and the rest."""
    first = [note for note in notes if note.startswith(AT_TARGET)]
    return first, [note for note in notes if note not in first]


def describe_track(track: Track, percents: Array) -> StructureMotion:
    centres, closed = track.centres, len(track.reference.triangles) > 0
    middle = track.reference.centre_of_mass if closed else track.reference.vertices[0]
    return StructureMotion(
        sources=list(track.sources),
        volume_cc=track.reference.volume_cc if closed else None,
        mid_position_mm=middle.tolist(),
        centres_mm=centres.tolist(),
        excursion_mm=dict(zip(AXES, np.ptp(centres, axis=0).tolist(), strict=True)),
        peak_to_peak_mm=float(np.linalg.norm(centres[:, None] - centres, axis=2).max()),
        hysteresis_mm=hysteresis_mm(percents, centres),
    )


def describe_model(model: MotionModel) -> ModelSummary:
    return ModelSummary(
        phases=model.percents.tolist(),
        case_id=model.case_id or None,
        target=model.targets.target,
        targets=list(model.targets.names),
        target_candidates=list(model.targets.candidates),
        end_exhale=float(model.percents[model.exhale]),
        structures={n: describe_track(t, model.percents) for n, t in model.structures.items()},
        points={n: describe_track(t, model.percents) for n, t in model.points.items()},
        variants={
            v: VariantFit(modes=c.modes, ridge=c.ridge) for v, c in model.correlations.items()
        },
        notes=list(model.notes),
        synthetic=model.synthetic,
    )
