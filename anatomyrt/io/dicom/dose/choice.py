"""Which of a plan's dose files make up its dose, counted exactly once."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from anatomyrt.io.dicom.dose import is_zero
from anatomyrt.io.dicom.headers import DoseHeader
from anatomyrt.io.dicom.plan import Plan

_AS_STORED = "It is reported as stored, and not multiplied by the number of fractions."
_ONE_SESSION = f"The dose is one session's, so the plan's prescription is not used. {_AS_STORED}"
_NOTES = {
    "PLAN": "",
    "MULTI_PLAN": "The dose is the sum of several plans.",
    "FRACTION": f"The dose is labelled FRACTION, which means a whole fraction group. {_AS_STORED}",
    "FRACTION_SESSION": _ONE_SESSION,
    "BRACHY": "The dose is that of brachytherapy application setups.",
    "": "The dose does not say what it sums, and is reported as stored.",
}
_BEAM_KINDS = ("BEAM", "BEAM_SESSION")
_PREFERENCE = (
    ("PLAN", "MULTI_PLAN"),
    ("FRACTION", "BRACHY", ""),
    ("BEAM",),
    ("FRACTION_SESSION",),
    ("BEAM_SESSION",),
)


@dataclass(frozen=True)
class DoseChoice:
    files: tuple[DoseHeader, ...]
    """To be summed."""
    notes: tuple[str, ...] = ()
    problem: str = ""
    """Why these files cannot be used, such as a missing beam."""
    partial: bool = False
    """Whether they are only a part of the dose that is prescribed, or not known to be all."""


def choose_doses(
    doses: Sequence[DoseHeader], plan: Plan | None, named: bool
) -> tuple[list[DoseChoice], dict[Path, str]]:
    """The alternatives for one plan, and why each other file was skipped.

    `named` says that the user listed these files one by one.
    """
    skipped = {d.path: why for d in doses if (why := _unusable(d, named))}
    usable = [d for d in doses if d.path not in skipped]
    beams = Counter(beam for dose in usable for beam in dose.beams)
    overlapping = [d for d in usable if not d.beams or any(beams[beam] > 1 for beam in d.beams)]
    # Oncentra exports an empty dose that lists every beam, beside the dose of each.
    empty = [dose for dose in overlapping if len(usable) > 1 and is_zero(dose.paths)]
    if len(empty) < len(usable):
        skipped |= {dose.path: "it is zero everywhere" for dose in empty}
        usable = [dose for dose in usable if dose not in empty]
    # Ion plans are prescribed in RBE-weighted dose. Beside photons, EFFECTIVE is such as an EQD2.
    is_ion = plan is not None and plan.is_ion
    preferred = [d for d in usable if (d.dose_type == "EFFECTIVE") == is_ion]
    if not preferred or (plan is None and usable[0].summation not in _BEAM_KINDS):
        preferred = usable
    kind = "effective" if is_ion else "physical"
    skipped |= {d.path: f"the {kind} dose is used instead" for d in usable if d not in preferred}
    for kinds in _PREFERENCE:
        if chosen := [d for d in preferred if d.summation in kinds]:
            break
    else:
        return [], skipped
    skipped |= {d.path: "already counted in the plan's dose" for d in preferred if d not in chosen}
    if chosen[0].summation in _BEAM_KINDS:
        choices = [_beam_sum(chosen, plan, named)]
    else:
        choices = [_single(dose, plan) for dose in chosen]
    note = ""
    if preferred != usable:
        note = (
            f"Of a physical and an effective dose, the {kind} one is used: name a file to choose."
        )
    elif is_ion and chosen[0].dose_type != "EFFECTIVE":
        note = "The ion plan's dose is labelled physical, but its prescription may be in Gy(RBE)."
    return [replace(c, notes=(*c.notes, note)) if note else c for c in choices], skipped


def _unusable(dose: DoseHeader, named: bool) -> str | None:
    if dose.is_predicted and not named:
        return "it is a prediction, not a plan's dose"
    if not dose.has_grid:
        return "it holds DVHs or points but no dose grid"
    if dose.dose_type == "ERROR":
        return "it is a difference or uncertainty, not a dose"
    if dose.summation not in (*_NOTES, *_BEAM_KINDS):
        return f"its summation type, {dose.summation}, is not a plan's or a beam's"
    return None


def _single(dose: DoseHeader, plan: Plan | None) -> DoseChoice:
    part = ""
    if plan and dose.summation.startswith("FRACTION") and len(plan.fraction_groups) > 1:
        part = f"It covers one of the plan's {len(plan.fraction_groups)} fraction groups"
    elif plan and dose.beams and (missing := sorted(plan.beam_numbers - set(dose.beams))):
        part = f"The dose lists its beams, but not beam {', '.join(map(str, missing))} of the plan"
    warning = f"{part}, so the plan's prescription is not used." if part else ""
    partial = bool(part) or dose.summation == "FRACTION_SESSION"
    return DoseChoice((dose,), _notes(dose, _NOTES[dose.summation], warning), partial=partial)


def _notes(dose: DoseHeader, *about_sum: str) -> tuple[str, ...]:
    notes = [note for note in about_sum if note]
    if dose.dose_type == "EFFECTIVE":
        notes.append("The dose is effective (RBE-weighted), not physical.")
    if dose.has_dvh:
        notes.append("The DVHs stored in the dose file may be stale, and are not used.")
    return tuple(notes)


def _beam_sum(doses: list[DoseHeader], plan: Plan | None, named: bool) -> DoseChoice:
    counts = Counter(beam for dose in doses for beam in dose.beams)
    note = f"The dose is the sum of {len(doses)} beam dose file(s)."
    is_session = doses[0].summation == "BEAM_SESSION"
    note += f" {_ONE_SESSION}" if is_session else ""
    problem = ""
    if repeated := sorted(beam for beam, count in counts.items() if count > 1):
        problem = f"Beam {repeated[0]} has several dose files: keep one for each beam."
    elif len({dose.frame for dose in doses}) > 1:
        problem = "The beam doses are in different frames of reference: export them again."
    elif plan is None or not plan.beam_numbers:
        note += " Without the plan, nothing shows that these are all of its beams."
        if not named:
            problem = (
                "There are only beam doses, and no plan to show that they are complete: add the "
                "RT Plan, or name the files one by one."
            )
    elif missing := sorted(plan.beam_numbers - counts.keys()):
        problem = (
            f"The beam doses lack beam {', '.join(map(str, missing))} of the plan: export every "
            "beam's dose, or the plan's total."
        )
    elif not all(dose.beams for dose in doses):
        problem = "A beam dose does not say which beam it is: export the plan's total dose."
    return DoseChoice(tuple(doses), _notes(doses[0], note), problem, is_session)
