"""A validation's scores, verdicts and review. Positions are in LPS mm."""

from collections.abc import Mapping
from dataclasses import field

from anatomyrt.motion.results import ModelSummary, StructureMotion
from anatomyrt.results import Result
from anatomyrt.verdicts import NOT_JUDGED, PASSED


class Measures(Result):
    """How well a predicted contour agrees with its reference."""

    centre_mm: float
    """The distance between their centres of mass (Eq. 10)."""
    dice: float
    """Dice's coefficient (Eq. 11)."""
    percent_error: float
    """The volume in only one of them, as a fraction of the reference's (Eq. 12)."""
    hausdorff_mm: float
    """The Hausdorff distance (Eq. 13)."""
    hd95_mm: float
    """The 95th percentile of the distances between the surfaces."""
    mean_distance_mm: float
    """Their mean."""


class ContourScore(Result):
    """One structure on one phase. The six measures are SurMod's, and None if it is not scored."""

    phase: float
    structure: str
    is_lung: bool
    """Whether the lungs' tolerances apply."""
    is_target: bool
    source: str
    """Of the reference contour, as in `StructureMotion`."""
    scored: bool
    """Whether there is both a prediction and an independent reference."""
    centre_mm: float | None = None
    dice: float | None = None
    percent_error: float | None = None
    hausdorff_mm: float | None = None
    hd95_mm: float | None = None
    mean_distance_mm: float | None = None
    methods: Mapping[str, Measures] = field(default_factory=dict)
    """For each variant, and for assuming no motion."""
    deviation_mm: float | None
    """Between the predicted and reference centres, even where the reference was propagated."""
    worst_spot_mm: list[float]
    """On the predicted surface, at the widest gap."""
    gap_end_mm: list[float] | None = None
    """On the reference, across that gap."""
    contour: str
    """Identifies the reference contour."""
    fingerprint: str
    """Changes when the reference is redrawn or the error changes visibly."""


class JudgedContour(ContourScore):
    """A contour's scores against the tolerances."""

    verdict: str
    """Passed, failed or not judged."""
    reason: str
    """Why it is not a plain pass."""
    tolerance_used: float | None = None
    """The largest share of a tolerance that it uses. Above 1, it fails."""
    exceeded: list[str] = field(default_factory=list)
    """The measures that are out of tolerance."""
    is_evidence: bool = False
    """Whether it passes where assuming no motion would fail."""

    @property
    def passed(self) -> bool | None:
        return None if self.verdict == NOT_JUDGED else self.verdict == PASSED


class StructureVerdict(Result):
    """One structure over all phases. `structure` is None where no target is contoured."""

    structure: str | None
    """Its name."""
    verdict: str
    """"passed", "failed" or "not judged"."""
    text: str
    """The same as a sentence, with the reason."""


class Verdicts(Result):
    """The verdict on a validation, with one on each structure."""

    verdict: str = NOT_JUDGED
    """It passes only if nothing fails and every target passes."""
    lines: list[StructureVerdict] = field(default_factory=list)
    """Failed, then not judged, then passed."""


class ReviewDecision(Result):
    """A reviewer's decision on one contour, such as "accepted" or "rejected"."""

    phase: float
    structure: str
    decision: str
    comment: str = ""


class ValidatedMotion(StructureMotion):
    """A structure's motion, and how well it was predicted."""

    scored_phases: int
    """How many phases had an independent reference."""
    means: Mapping[str, Measures]
    """Over those phases, by method."""
    centre_errors_mm: Mapping[str, list[float | None]]
    """On each phase, by method."""


class PointErrors(Result):
    """One method's distances from the true points, in mm."""

    mean: float
    sd: float
    max: float
    count: int
    by_phase: list[list[float]]
    """Each phase's percent and mean error."""


class Validation(ModelSummary, Verdicts):
    """How well the skin predicts the phases that the model has not seen."""

    structures: Mapping[str, ValidatedMotion]
    """By name."""
    point_errors_mm: Mapping[str, PointErrors]
    """By method; empty without true points."""
    judged_targets: list[str] = field(default_factory=list)
    """The structures that must pass."""
    tolerances: dict[str, float]
    """The limits that the verdicts rest on."""
    model_id: str | None = None
    """Of the model from another 4DCT, if one was tested."""
    adapted_on: float | None
    """The phase that that model was adapted to."""
    patient: str = ""
    """The case id, with the patient's name if that was asked for."""
    structure_sets: list[str] = field(default_factory=list)
    """A line on each set of contours that was used."""
    inputs: dict[str, list[str]]
    """The ids of the 4DCT, structures, points and model."""
    voxel_mm: list[float]
    """Of the 4DCT."""
    position: str
    """Such as HFS; empty if it was not stated."""
    vertices: int
    """In each surface mesh."""


class ValidationRecord(Validation):
    """What validation.json holds."""

    rows: list[ContourScore]
    pictured_rows: list[int]
    """The rows that are stored with their CT: the worst phase of each structure."""


class ValidationResult(Validation):
    """A validation, and where it was written."""

    folder: str
    """Holds the scores of every contour."""
    report: str | None
    """The HTML report, if one was written."""
    failed: int
    """The number of contours out of tolerance."""
    not_judged: int = 0
    """The number without both a prediction and an independent reference."""
