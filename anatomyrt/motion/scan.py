"""A 4DCT with its contours, points and corrections, checked and ready to model."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from anatomyrt.arrays import Array
from anatomyrt.errors import Hint, InputError
from anatomyrt.geometry.contours import Contours
from anatomyrt.geometry.structure import Structure
from anatomyrt.geometry.surface import DEFAULT_VERTICES
from anatomyrt.motion.cache import StepCache, in_threads
from anatomyrt.motion.cycle import phase_distance
from anatomyrt.motion.fourdct import FourDCT, Phase
from anatomyrt.motion.model import LUNGS, SKIN
from anatomyrt.motion.options import ModelOptions, Points
from anatomyrt.motion.propagation.phase import PreparedPhase
from anatomyrt.motion.segmentation.skin import up_direction
from anatomyrt.motion.targets import Outline, Targets, choose_targets, is_target, target_notes
from anatomyrt.progress import Progress

# Our limits, which keep a mistaken input from exhausting the memory.
MIN_VERTICES, MAX_VERTICES = 300, 50_000
MAX_PHASES, MAX_STRUCTURES, MAX_POINTS = 50, 500, 10_000
MID_BREATH_PERCENT = 25.0
BODY_OR_SUPPORT = "a body outline or a support"
POINT = "a point, which is followed only from a table of points"
OUTLINE_NAMES = ("body", "external", "skin")
OUTLINE_KINDS = ("EXTERNAL", "SUPPORT", "FIXATION", "BOLUS")


@dataclass(frozen=True, eq=False)
class PreparedScan:
    phases: tuple[PreparedPhase, ...]
    points: Points
    vertices: int
    position: str
    notes: tuple[str, ...]
    chosen: tuple[str, ...]
    """The targets that the user named."""

    @classmethod
    def of(cls, fourdct: FourDCT, options: ModelOptions | None = None) -> Self:
        options = options or ModelOptions()
        cache, corrections = options.cache or StepCache(), options.corrections
        usable, notes = _without_unusable(fourdct.phases)
        scan = cls(
            tuple(PreparedPhase(p, corrections.get(p.percent, {}), cache) for p in usable),
            options.points,
            options.vertices,
            fourdct.position,
            (*fourdct.notes, *notes),
            tuple(options.targets),
        )
        _require_usable_targets(fourdct, scan)
        scan._check()
        return scan

    @property
    def percents(self) -> Array:
        return np.array([phase.percent for phase in self.phases], float)

    @property
    def cache(self) -> StepCache:
        return self.phases[0].cache

    @property
    def drawn_names(self) -> list[str]:
        names = (name for phase in self.phases for name in phase.contours if name != SKIN)
        return list(dict.fromkeys(names))

    @property
    def structure_names(self) -> list[str]:
        """The user's structures, then the automatic lungs that they do not replace."""
        found = [name for name in LUNGS if any(name in p.lung_names for p in self.phases)]
        return list(dict.fromkeys([*self.drawn_names, *found]))

    @property
    def outlines(self) -> dict[str, Outline]:
        """A correction has no ROI type, so it keeps that of the contour it replaces."""

        def outline(name: str) -> Outline:
            drawn = [p.original.structures.get(name) or p.contours.get(name) for p in self.phases]
            typed = max(filter(None, drawn), key=lambda structure: bool(structure.kind))
            return Outline(typed.kind, typed.bounds)

        return {name: outline(name) for name in self.drawn_names if name not in LUNGS}

    @property
    def targets(self) -> Targets:
        return choose_targets(self.outlines, self.chosen)

    @property
    def target_notes(self) -> list[str]:
        return target_notes(self.outlines, self.targets)

    @property
    def up(self) -> Array:
        """From the stated position or, failing that, from the side that the couch is on."""
        prone = not self.position and mid_breath(self.phases).body.couch_side < 0
        return up_direction(self.position or ("HFP" if prone else "HFS"))

    def source_phases(self, name: str) -> list[PreparedPhase]:
        """The phases whose own outline of a structure is propagated to those that have none.

        A correction changes only its own phase, unless no other phase has a contour.
        """
        drawn = [p for p in self.phases if name in p.original.structures]
        automatic = name in LUNGS and any(name in p.lung_names for p in self.phases)
        if drawn or not automatic:
            return drawn or [p for p in self.phases if name in p.contours]
        return [p for p in self.phases if name in p.region_lungs]

    def outlined(self, name: str) -> list[PreparedPhase]:
        """The phases on which a structure is not propagated."""
        source_phases = self.source_phases(name)
        return [p for p in self.phases if p in source_phases or name in p.contours]

    def points_on(self, phase: PreparedPhase) -> dict[str, Array]:
        """The points that were placed on a phase, by name."""
        return {name: at[phase.percent] for name, at in self.points.items() if phase.percent in at}

    def without(self, index: int) -> Self:
        """The scan as if one phase, and all that was drawn on it, had never been there."""
        gone = self.phases[index].percent
        points = {n: {p: x for p, x in at.items() if p != gone} for n, at in self.points.items()}
        phases = tuple(phase for phase in self.phases if phase.percent != gone)
        return replace(self, phases=phases, points={n: at for n, at in points.items() if at})

    def segment(self, progress: Progress) -> None:
        in_threads(lambda p: p.lung_names, self.phases, progress, "Finding the skin and lungs")

    def require_phases(self, minimum: int, job: str) -> None:
        if len(self.phases) < minimum:
            raise InputError(
                f"{job} needs at least {minimum} phases, and this 4DCT has {len(self.phases)}: "
                "give every phase of the breath."
            )

    def _check(self) -> None:
        if not MIN_VERTICES <= self.vertices <= MAX_VERTICES:
            raise InputError(
                f"Choose from {MIN_VERTICES} to {MAX_VERTICES:,} vertices; "
                f"{DEFAULT_VERTICES:,} is usual."
            )
        for what, count, maximum in (
            ("phases", len(self.phases), MAX_PHASES),
            ("structures", len(self.drawn_names), MAX_STRUCTURES),
            ("points", len(self.points), MAX_POINTS),
        ):
            if count > maximum:
                raise InputError(f"{count:,} {what} are too many: give at most {maximum:,}.")
        if len(np.unique(self.percents % 100)) < len(self.phases):
            raise InputError("Two phases fall at the same time of the breath: leave one out.")
        if self.position:
            up_direction(self.position)
        if clashes := self.points.keys() & {*self.drawn_names, *LUNGS}:
            raise InputError(f"{min(clashes)} names both a point and a structure: rename one.")
        known = list(dict.fromkeys([*self.drawn_names, *LUNGS, *self.points]))
        if missing := [name for name in self.chosen if name not in known]:
            raise InputError(
                f"There is no {missing[0]} to follow",
                Hint(f"name one of {', '.join(known)}", "targets"),
            )
        for phase in self.phases:
            _check_inside(phase, self.points_on(phase))


def prepare_phase(phase: Phase) -> PreparedPhase:
    """A single CT, checked as a 4DCT's phases are."""
    return PreparedScan.of(FourDCT((phase,))).phases[0]


def mid_breath(phases: Sequence[PreparedPhase]) -> PreparedPhase:
    """The phase that usually lies nearest the mid-position, and so makes the best template."""
    return nearest(phases, MID_BREATH_PERCENT)


def nearest(phases: Sequence[PreparedPhase], percent: float) -> PreparedPhase:
    return min(phases, key=lambda phase: float(phase_distance(phase.percent, percent)))


def _without_unusable(phases: Sequence[Phase]) -> tuple[list[Phase], list[str]]:
    """Pass over what a clinical structure set holds besides organs and targets, and say so."""
    kept = []
    left_out: dict[str, set[str]] = defaultdict(set)
    for phase in phases:
        reasons = {name: _why_unusable(name, s, phase) for name, s in phase.structures.items()}
        usable = {name: s for name, s in phase.structures.items() if not reasons[name]}
        for name in reasons.keys() - usable.keys():
            left_out[reasons[name]].add(name)
        kept.append(replace(phase, structures=usable))
    faults = left_out.keys() - {BODY_OR_SUPPORT, POINT}
    if faults and not any(phase.structures for phase in kept):
        why = min(faults)
        raise InputError(f"{min(left_out[why])} is {why}: give a contour drawn on this 4DCT.")
    notes = (
        f"Not followed ({why}): {', '.join(sorted(names))}." for why, names in left_out.items()
    )
    return kept, sorted(notes)


def _require_usable_targets(fourdct: FourDCT, scan: PreparedScan) -> None:
    """A tumour that cannot be followed must not leave another contour to stand in for it."""

    def is_wanted(name: str, structure: Structure) -> bool:
        return name in scan.chosen if scan.chosen else is_target(name, structure.kind)

    for phase in fourdct.phases:
        for name, structure in phase.structures.items():
            if structure.problem and is_wanted(name, structure):
                raise InputError(f"The target {name} cannot be read: {structure.problem}")
    averaged = [n for n, s in fourdct.on_average.items() if is_wanted(n, s)]
    followed = [n for n, o in scan.outlines.items() if n in scan.chosen or is_target(n, o.kind)]
    if averaged and not followed:
        raise InputError(
            f"{', '.join(averaged)} was drawn on the average CT, which shows no one phase: draw "
            "the tumour on a phase of the 4DCT."
        )


def _why_unusable(name: str, structure: Structure, phase: Phase) -> str:
    if name.casefold() in OUTLINE_NAMES or structure.kind in OUTLINE_KINDS:
        return BODY_OR_SUPPORT
    if structure.problem:
        return "unreadable"
    if structure.points_mm and structure.volume_cc <= 0:
        return POINT
    if structure.volume_cc <= 0:
        return "empty" if isinstance(structure.shape, Contours) else ""  # An empty mask is refused.
    return "" if _in_scan(structure, phase) else "outside the CT"


def _in_scan(structure: Structure, phase: Phase) -> bool:
    return bool(phase.ct.grid.contains(np.mean(structure.bounds, axis=0)))


def _check_inside(phase: PreparedPhase, points: dict[str, Array]) -> None:
    for name, structure in phase.contours.items():
        if structure.volume_cc <= 0:
            raise InputError(f"{name} is empty on {phase.label}: contour it, or leave it out.")
        if not _in_scan(structure, phase.original):
            raise InputError(f"{name} is outside the CT: give a contour drawn on this 4DCT.")
    for name, position in points.items():
        if not phase.original.ct.grid.contains(position):
            raise InputError(f"Point {name} lies outside the CT: give it in LPS millimetres.")
