"""A plan's dose from its control points, and how it compares with the planning system's."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from anatomyrt.arrays import Array
from anatomyrt.dose.dvh import sampled_dvh
from anatomyrt.dose.dvh.gamma import gamma_index
from anatomyrt.dose.dvh.histogram import Dvh
from anatomyrt.dose.engine.delivery import ControlPoints
from anatomyrt.dose.engine.heterogeneity import Fluences
from anatomyrt.dose.engine.operator import REACH_MM
from anatomyrt.errors import Hint, InputError
from anatomyrt.geometry.grid import Grid, Volume
from anatomyrt.geometry.structure import Structure, joint_bounds
from anatomyrt.planning.autoplan.density import CtCurve, in_front, metal_error, require_lung_density
from anatomyrt.planning.autoplan.patient import (
    MAX_VOXELS,
    SPACING_MM,
    Tissue,
    model_tissue,
    tissue_bounds,
)
from anatomyrt.planning.case import Case
from anatomyrt.results import Result

CRITERIA = ((3.0, 2.0), (2.0, 2.0))
"""Percent of the planning system's maximum, and mm. The first is TG-218's."""
MIN_COMPARED = 0.1  # Of that maximum, as in TG-218.
METRICS = ("Dmean", "D95%", "D2%")
SPACING_WITHOUT_DOSE_MM = 2.5
MAX_ORGAN_SHARE = 0.3  # Of the body. A larger contour is an optimiser's "normal tissue".
OPEN_SHARE = 0.1  # Of a field's highest fluence: well above what leaks through leaves.
BODY_POINTS, METAL_POINTS = 20_000, 1000  # Enough to tell what a beam crosses.
METAL_BEHIND = (
    "A beam passes through metal beside or behind the targets. It has the density of its CT "
    "numbers, so the dose beyond it may be too high: assign Metal a density."
)
NOT_ANATOMY = ("SUPPORT", "FIXATION", "BOLUS")
# A difference in calibration or beam model is within the first, and a wrong plan beyond the second.
NOTED_OUTPUT, MAX_OUTPUT = 0.02, 0.15


class RecalculatedBeam(Result):
    """`technique` is static, step-and-shoot, sliding window or arc, and `mu` is for one fraction.

    An arc has its first and last gantry angle, and its turn is positive if clockwise.
    """

    number: int
    technique: str
    gantry_deg: list[float]
    turn_deg: float
    collimator_deg: float
    couch_deg: float
    control_points: int
    mu: float
    fractions: int
    machine: str
    leaf_transmission: float
    leaf_offset_mm: float


class GammaPassRate(Result):
    """The percent of points with gamma at most 1: as calculated, and after the fitted factor."""

    percent: float
    distance_mm: float
    pass_percent: float
    scaled_pass_percent: float


class DoseComparison(Result):
    """Over the planning system's voxels in the body that get a tenth of its maximum or more.

    Attributes:
        output_factor: What the recalculated dose must be multiplied by to fit the planning
            system's best. Only `scaled_pass_percent` includes it.
        gamma: The pass rates, with the dose tolerance a percent of `max_gy`.
        max_gy: The planning system's maximum in the body.
        points: How many voxels were compared.
        mean_difference_gy: Recalculated less planned.
        max_difference_gy: The largest difference, with its sign.
    """

    output_factor: float
    gamma: list[GammaPassRate]
    max_gy: float
    points: int
    mean_difference_gy: float
    max_difference_gy: float


class RecalculatedStructure(Result):
    """Each dose's metrics in Gy, and the volume that either dose's grid misses."""

    volume_cc: float
    uncovered_cc: float
    recalculated: dict[str, float]
    planned: dict[str, float] | None


class RecalculationResult(Result):
    """A plan's dose by our engine. Doses are for the whole course.

    Attributes:
        case: The case's id.
        patient: How the report names the patient.
        beam: The beam model's name.
        beams: The beams that were calculated.
        spacing_mm: Of the dose grid.
        applied_factor: The output factor that was given, which every dose here includes.
        max_gy: The recalculated dose's maximum.
        comparison: With the planning system's dose, or None if the case has none.
        structures: Dose metrics, by structure.
        warnings: What may make the dose or the comparison wrong.
        notes: What else was assumed.
        synthetic: Whether this is a phantom.
        files: What was written.
    """

    case: str
    patient: str
    beam: str
    beams: list[RecalculatedBeam]
    spacing_mm: list[float]
    applied_factor: float
    max_gy: float
    comparison: DoseComparison | None
    structures: dict[str, RecalculatedStructure]
    warnings: list[str]
    notes: list[str]
    synthetic: bool
    files: list[str]


@dataclass(frozen=True, eq=False)
class ComparisonMaps:
    """On the planning system's grid. Gamma is at the first criteria. NaN where not compared."""

    difference: Volume
    gamma: Volume
    scaled_gamma: Volume


def technique_of(beam: ControlPoints) -> str:
    is_on = np.diff(beam.mu) > 0
    shapes = np.c_[beam.jaws_mm, beam.leaves_mm.reshape(len(beam.mu), -1)]
    moves = np.diff(shapes, axis=0).any(axis=1)
    if np.diff(beam.angles_deg, axis=0)[is_on].any():
        return "arc"
    return "sliding window" if moves[is_on].any() else "step-and-shoot" if moves.any() else "static"


def tissue_for(
    case: Case,
    beams: Sequence[ControlPoints],
    body: str | None,
    ct_curve: CtCurve | None,
    spacing_mm: float | None,
) -> tuple[Tissue, Array]:
    """The patient on a grid that holds all that the beams cross, and the voxels that get a dose."""
    largest_cc = MAX_ORGAN_SHARE * case.structures[body].volume_cc if body else np.inf
    organs = [
        each
        for each in case.structures.values()
        if 0 < each.volume_cc < largest_cc and each.kind not in (*NOT_ANATOMY, "CONTROL")
    ]
    if not (body or organs):
        raise InputError("No contour shows where the patient is: add a body contour.")
    grid = _grid(case, beams, body, organs, spacing_mm)
    contoured = np.zeros(grid.shape, bool)
    for organ in organs:
        contoured |= organ.mask(grid)
    tissue = model_tissue(case, grid, body, contoured, ct_curve)
    return tissue, ndimage.maximum_filter(tissue.body | contoured, 3)


def _grid(
    case: Case,
    beams: Sequence[ControlPoints],
    body: str | None,
    organs: list[Structure],
    spacing_mm: float | None,
) -> Grid:
    """Cubes, which suit the cones best, on the planning system's lattice as far as they can be."""
    contours = joint_bounds([*organs, *([case.structures[body]] if body else [])])
    within = np.clip(contours, *case.ct.grid.bounds) if case.ct else contours
    corners = np.concatenate([tissue_bounds(case, body, contours), within])
    low, high = corners.min(axis=0), corners.max(axis=0)
    if not any(np.sin(np.radians(beam.couch_deg)).round(2).any() for beam in beams):
        # The fields widen by up to a third across a patient.
        reach = max(np.hypot(*abs(b.jaws_mm).reshape(-1, 2, 2).max(axis=(0, 2))) for b in beams)
        heights = [beam.isocentre_mm[2] for beam in beams]
        low[2] = max(low[2], min(heights) - 4 / 3 * reach - REACH_MM)
        high[2] = min(high[2], max(heights) + 4 / 3 * reach + REACH_MM)
    if (high <= low).any():
        raise _missed()
    spacing, origin = spacing_mm or SPACING_WITHOUT_DOSE_MM, np.zeros(3)
    if case.dose and not spacing_mm:
        own, origin = float(case.dose.grid.spacing[:2].min()), case.dose.grid.origin
        spacing = (
            own * np.ceil(round(SPACING_MM / 2 / own, 2)) / np.ceil(round(own / SPACING_MM, 2))
        )
    grid = Grid.covering(low - spacing - origin, high + spacing - origin, spacing).shifted(origin)
    if np.prod(grid.shape, dtype=float) > MAX_VOXELS:
        raise InputError("The dose grid is too large", Hint("choose a coarser one", "spacing_mm"))
    return grid


def _missed() -> InputError:
    return InputError("The beams miss the patient: check that the plan belongs to these contours.")


def checked_paths(groups: Sequence[Fluences], tissue: Tissue, case: Case) -> list[str]:
    """Refuse beams that miss the patient, or cross lung or metal of unknown density.

    Returns a warning if such metal lies only behind the targets.
    """
    inside = _thinned(tissue.density.grid.centres(tissue.body), BODY_POINTS)
    if not any(group.lights(inside, 0).any() for group in groups):
        raise _missed()
    require_lung_density(
        case,
        tissue.density.grid,
        lambda points: np.any([group.lights(points, OPEN_SHARE) for group in groups], axis=0),
    )
    metal = _thinned(tissue.implants_mm, METAL_POINTS)
    if not len(metal):
        return []
    targets = [
        each.sample(METAL_POINTS)[0]
        for name, each in case.structures.items()
        if each.volume_cc > 0 and (name in case.prescription_gy or each.kind == "PTV")
    ]
    is_crossed = False
    for group in groups:
        lit = metal[group.lights(metal, OPEN_SHARE)]
        is_crossed |= bool(len(lit))
        for field in group.fields if len(lit) else ():
            if len(crossed := in_front(field, lit, np.concatenate(targets)) if targets else lit):
                raise metal_error("A beam", crossed)
    return [METAL_BEHIND] * is_crossed


def _thinned(points: Array, count: int) -> Array:
    return points[:: max(len(points) // count, 1)]


def compare(dose: Volume, planned: Volume, body: Volume) -> tuple[DoseComparison, ComparisonMaps]:
    grid = planned.grid
    ours = dose.resampled(grid).values
    inside = (body.resampled(grid, outside=0, order=0).values > 0) & ~np.isnan(ours)
    max_gy = float(planned.values.max(initial=0, where=inside))
    compared = inside & (planned.values >= MIN_COMPARED * max_gy)
    if not max_gy or not ours[compared].any():
        raise InputError("The case's dose lies outside the beams: give this plan's own RT Dose.")
    points, theirs = grid.centres(compared), planned.values[compared].astype(float)
    factor = float(theirs @ ours[compared] / np.square(ours[compared], dtype=float).sum())
    gammas = [
        [gamma_index(points, theirs / f, dose, max_gy * percent / 100 / f, mm) for f in (1, factor)]
        for percent, mm in CRITERIA
    ]

    def on_grid(values: Array) -> Volume:
        whole = np.full(grid.shape, np.nan, np.float32)
        whole[compared] = values
        return Volume(grid, whole)

    difference = np.where(inside, ours - planned.values, np.nan).astype(np.float32)
    comparison = DoseComparison(
        output_factor=factor,
        gamma=[
            GammaPassRate(
                percent=percent,
                distance_mm=mm,
                pass_percent=100 * float((plain <= 1).mean()),
                scaled_pass_percent=100 * float((scaled <= 1).mean()),
            )
            for (percent, mm), (plain, scaled) in zip(CRITERIA, gammas, strict=True)
        ],
        max_gy=max_gy,
        points=len(points),
        mean_difference_gy=float(difference[compared].mean()),
        max_difference_gy=float(
            max(difference[compared].min(), difference[compared].max(), key=abs)
        ),
    )
    return comparison, ComparisonMaps(Volume(grid, difference), *map(on_grid, gammas[0]))


def output_warnings(comparison: DoseComparison | None) -> list[str]:
    """A fitted factor would hide wrong monitor units, so it is never applied in silence."""
    if comparison is None or abs(comparison.output_factor - 1) <= NOTED_OUTPUT:
        return []
    excess = 1 / comparison.output_factor - 1
    cause = (
        "The linac's calibration may differ from the beam model's, or the monitor units be wrong."
        if abs(excess) <= MAX_OUTPUT
        else "No calibration explains that: check the monitor units, the fractions and the dose."
    )
    side = "above" if excess > 0 else "below"
    return [f"The recalculated dose is {abs(excess):.1%} {side} the planning system's. {cause}"]


def histograms(case: Case, dose: Volume) -> dict[str, list[Dvh]]:
    """For each structure: ours, then the planning system's if there is one."""
    doses = [dose, *([case.dose] if case.dose else [])]
    return {
        name: [sampled_dvh(structure, each) for each in doses]
        for name, structure in case.structures.items()
        if structure.volume_cc > 0 and structure.kind not in NOT_ANATOMY
    }


def structure_row(structure: Structure, dvhs: Sequence[Dvh]) -> RecalculatedStructure:
    ours, *theirs = ({metric: dvh.metric(metric) for metric in METRICS} for dvh in dvhs)
    return RecalculatedStructure(
        volume_cc=structure.volume_cc,
        uncovered_cc=max(dvh.uncovered_cc for dvh in dvhs),
        recalculated=ours,
        planned=next(iter(theirs), None),
    )
