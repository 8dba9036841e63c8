"""The options that the planning workflows share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from anatomyrt.arguments import checked
from anatomyrt.errors import InputError


@checked
@dataclass(frozen=True, kw_only=True)
class CaseOptions:
    """What a case's files leave open, or state wrongly.

    Attributes:
        prescription_gy: Each target's total dose, by structure name or by the protocol's level,
            in place of the plan's.
        fractions: The number of fractions, in place of the plan's.
        names: The protocol's role for a structure name, or None for no role. A library
            remembers these answers.
        plan: The label of one of the patient's several plans.
        not_applicable: Roles or structures whose limits do not apply where they cannot be
            judged, and likely targets that this plan does not treat.
        relative_gy: The dose that 1 stands for, in a dose of relative units.
        sum_plans: Add up the doses of a course and its boost.
    """

    prescription_gy: Mapping[str, float] = field(default_factory=dict)
    fractions: int | None = None
    names: Mapping[str, str | None] = field(default_factory=dict)
    plan: str | None = None
    not_applicable: Sequence[str] = ()
    relative_gy: float | None = None
    sum_plans: bool = False


@checked
@dataclass(frozen=True, kw_only=True)
class SearchOptions:
    """Which of a library's plans are searched, and how.

    A plan that does not state what an `only_` option asks for is left out.

    Attributes:
        exhaustive: Try every shift of every case, and rank them all.
        device: "cpu", or "cuda" for the exhaustive search on a GPU.
        computed: Count computed plans in place of their originals.
        only_prescription_gy: Keep the plans that prescribe this to their highest target.
        only_position: Keep the plans in this patient position, such as "HFS".
        only_technique: Keep the plans of this technique, such as "VMAT".
    """

    exhaustive: bool = False
    device: str = "cpu"
    computed: bool = False
    only_prescription_gy: float | None = None
    only_position: str | None = None
    only_technique: str | None = None


@checked
@dataclass(frozen=True, kw_only=True)
class PredictionOptions:
    """What a match predicts, and how it sets the organs' objectives.

    Attributes:
        metrics: TG-263 metrics to predict for every structure, in place of the usual ones.
        rule: "default" aims at the low side of the predicted dose, "paper" at the best of three
            matches, and "protocol" keeps the protocol's objectives. "mimic" is "default", and a
            plan also keeps every voxel outside the targets under the predicted 3D dose.
        combined: Choose matches by their mean Dice over the target and all personalised organs,
            instead of organ by organ.
    """

    metrics: Sequence[str] = ()
    rule: str = "default"
    combined: bool = False


@checked
@dataclass(frozen=True, kw_only=True)
class ReviewOptions:
    """A reviewer's changes to a saved match. They add to the earlier ones.

    Attributes:
        rejected: The reason for leaving out each of these matches, by case id.
        pinned: The reason for always counting each of these matches, by case id.
        overrides: A value for an objective, by its key, such as "Rectum V45Gy[%]". It may be
            text with a unit, such as "4000 cGy" or "95%".
        added: New objectives, such as "Rectum V40Gy <= 30%" or "Bladder Dmean < 35 Gy, weight 20".
        rule: As in `PredictionOptions`. None keeps the match's.
        combined: As in `PredictionOptions`. None keeps the match's.
        not_applicable: As in `CaseOptions`.
        reset: Forget the earlier decisions first.
        reviewer: Who reviewed, for the report.
    """

    rejected: Mapping[str, str] = field(default_factory=dict)
    pinned: Mapping[str, str] = field(default_factory=dict)
    overrides: Mapping[str, float | str] = field(default_factory=dict)
    added: Sequence[str] = ()
    rule: str | None = None
    combined: bool | None = None
    not_applicable: Sequence[str] = ()
    reset: bool = False
    reviewer: str = ""


def require_unchanged(
    case_options: CaseOptions, search: SearchOptions | None, rule: str | None = None
) -> None:
    """Refuse the options that would contradict a saved match."""
    if rule:
        raise InputError("A saved match fixes the rule: change it in the match's review instead.")
    chosen = case_options.prescription_gy or case_options.fractions or case_options.names
    if chosen or search not in (None, SearchOptions()):
        raise InputError("A saved match fixes the search, prescription and names: leave those out.")
