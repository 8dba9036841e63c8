"""Which of the doses that RT Plans state is prescribed to which structure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import isclose

from anatomyrt.dose.dvh import compute_dvh
from anatomyrt.dose.dvh.metrics import Metric
from anatomyrt.geometry.structure import Structure
from anatomyrt.io.dicom.plan import MIN_FRACTION_GY, SAME_DOSE, DoseReference, Plan
from anatomyrt.io.dicom.structures import StructureSet
from anatomyrt.planning.case import MAX_DOSE_GY, Case
from anatomyrt.planning.names import TARGET_TYPES, possible_names, standard_name
from anatomyrt.planning.roles import WHOLE_PLAN
from anatomyrt.planning.roles.likely_targets import names_other_dose, share_inside

USUAL_PEAK = (0.8, 2.5)  # Of the prescription; radiosurgery prescribes to isodoses down to 40%.
MIN_COVERING_PEAK = 0.95
"""Of a prescription. A dose that peaks lower cannot cover the target (ICRU 50's 95%)."""
MAX_COURSE_GY = 120
"""Above what fractionated external beams are prescribed to give."""
MAX_POINT_RATIO = 1.15
"""A point prescribed more than this, over the highest volume's dose, is a dose level of its own."""
MIN_NESTED_SHARE = 0.95
"""Of a target's volume, for it to lie inside another. Leaves room for contouring and sampling."""


@dataclass(frozen=True)
class Prescription:
    by_target: dict[str, float] = field(default_factory=dict)
    """Gy by structure name, or under `WHOLE_PLAN`."""
    untied_gy: frozenset[float] = frozenset()
    """Doses that are stated, but that only the user can give to a target."""
    notes: tuple[str, ...] = ()

    @classmethod
    def left_open(cls, parts: Sequence["Prescription"]) -> "Prescription":
        """Every dose that they state, with none tied to a target."""
        return cls(untied_gy=frozenset(gy for part in parts for gy in part.levels_gy))

    @property
    def levels_gy(self) -> frozenset[float]:
        return self.untied_gy.union(self.by_target.values())


def plan_prescription(plan: Plan, found: StructureSet, structure_set_uid: str) -> Prescription:
    """ROI numbers mean something only in the structure set that the plan refers to."""
    references = _without_beam_shares(plan)
    if not references:
        return Prescription(untied_gy=frozenset([plan.beam_total_gy]) - {0})
    stated = frozenset(reference.gy for reference in references)
    volumes = [r for r in references if not r.is_point]
    points = [r for r in references if r.is_point and _is_round(r.gy, plan.fractions)]
    if max(stated) > MAX_DOSE_GY or not (volumes or points):
        return Prescription(untied_gy=stated)
    highest = max(reference.gy for reference in volumes or points)
    if (fractions := max(plan.fraction_groups.values(), default=0)) > 1:
        total = round(highest * fractions, 6)
        is_small = highest < MIN_FRACTION_GY * fractions and total <= MAX_COURSE_GY
        if is_small or isclose(total, plan.beam_total_gy, rel_tol=SAME_DOSE):
            return Prescription(untied_gy=stated | {total})  # It may be one fraction's.
    untied = {point.gy for point in points if point.gy > MAX_POINT_RATIO * highest}
    by_number = found.drawn if structure_set_uid in plan.structure_sets else {}
    levels: dict[str, set[float]] = {}
    for reference in volumes or points:
        if name := _target_of(reference, found, by_number):
            levels.setdefault(name, set()).add(reference.gy)
        else:
            untied.add(reference.gy)
    if len(levels) > 1:
        untied |= levels.pop(WHOLE_PLAN, set()).difference(*levels.values())
    untied.update(*(own for own in levels.values() if len(own) > 1))
    by_target = {name: min(own) for name, own in levels.items() if len(own) == 1}
    note = "The plan prescribes to a point, whose dose is taken as the target's."
    return Prescription(by_target, frozenset(untied), (note,) if by_target and not volumes else ())


def contradicts(peak_gy: float, prescribed_gy: float, fractions: int | None, beams: bool) -> bool:
    """Whether a plan's dose shows that what it states is for a longer course, or one fraction.

    Without external `beams` it may be brachytherapy, whose peak has no upper bound.
    """
    ratio, count = peak_gy / prescribed_gy, fractions or 1
    is_one_fraction = count > 1 and MIN_COVERING_PEAK <= ratio / count <= USUAL_PEAK[1]
    return ratio < USUAL_PEAK[0] or is_one_fraction or (beams and ratio > USUAL_PEAK[1])


def checked_against_dose(case: Case) -> Case:
    """A plan's prescription that the dose contradicts is left for the user to give."""
    if case.dose is None or not case.prescription_gy:
        return case
    peak, highest = float(case.dose.values.max()), max(case.prescription_gy.values())
    if not contradicts(peak, highest, case.fractions, bool(case.beams)):
        return case
    note = f"The dose peaks at {peak:.3g} Gy, so the plan's {highest:g} Gy is not used."
    stated = tuple(sorted({*case.untied_gy, *case.prescription_gy.values()}))
    return replace(case, prescription_gy={}, untied_gy=stated, notes=(*case.notes, note))


def course_prescription(
    parts: Sequence[Prescription], structures: Mapping[str, Structure]
) -> Prescription:
    """Each target's total: from every plan, the dose of the highest target that encloses it."""
    if len(parts) == 1:
        return parts[0]
    unknown = Prescription.left_open(parts)
    names = list(dict.fromkeys(name for part in parts for name in part.by_target))
    if any(part.untied_gy or not part.by_target for part in parts):
        return unknown
    if WHOLE_PLAN in names and len(names) > 1:
        return unknown
    inside = {
        (a, b): 1.0 if a == b else share_inside(structures[a], [structures[b]])
        for a in names
        for b in names
    }
    nested = {pair for pair, share in inside.items() if share >= MIN_NESTED_SHARE}
    for (a, b), share in inside.items():
        one_plan = all((a in part.by_target) == (b in part.by_target) for part in parts)
        if share > 1 - MIN_NESTED_SHARE and not (one_plan or {(a, b), (b, a)} & nested):
            return unknown
    totals = {
        name: sum(
            part.by_target.get(name)
            or max((gy for b, gy in part.by_target.items() if (name, b) in nested), default=0)
            for part in parts
        )
        for name in names
    }
    notes = tuple(dict.fromkeys(note for part in parts for note in part.notes))
    return Prescription({name: round(gy, 6) for name, gy in totals.items()}, notes=notes)


def reference_dose(case: Case, name: str) -> float | None:
    """What 100% is for a structure. None for a target that the files may give no dose to."""
    stated, structure = case.prescription_gy, case.structures[name]
    if name in stated or not stated or not _is_target(structure):
        return stated.get(name, max(stated.values(), default=None))
    fitting = {target: gy for target, gy in stated.items() if not names_other_dose(name, gy)}
    around = [
        gy
        for target, gy in fitting.items()
        if target in case.structures
        and share_inside(structure, [case.structures[target]]) >= MIN_NESTED_SHARE
    ]
    if around:
        return max(around)
    name_has_dose = names_other_dose(name, MAX_DOSE_GY)  # No target is named for this dose.
    if name_has_dose and len(set(fitting.values())) == 1:
        return max(fitting.values())
    # One dose for a whole plan is that of its highest level, and a lower one must not take it.
    ptvs = [other for other in case.structures if standard_name(other) == "PTV"]
    if WHOLE_PLAN in fitting and len(ptvs) > 1 and case.dose is not None:
        median = compute_dvh(structure, case.dose).metric(Metric.parse("D50%"), None)
        if median < MIN_COVERING_PEAK * fitting[WHOLE_PLAN]:
            return None
    return fitting.get(WHOLE_PLAN)


def _without_beam_shares(plan: Plan) -> list[DoseReference]:
    """Some systems add a reference for each beam. Those add up to the highest one."""
    highest = max((reference.gy for reference in plan.references), default=0)
    shares = [r for r in plan.references if r.gy < highest and (r.is_point or r.roi_number is None)]
    add_up = isclose(sum(share.gy for share in shares), highest, rel_tol=SAME_DOSE)
    is_by_beam = add_up and len(shares) == len(plan.beam_numbers)
    return [r for r in plan.references if not (is_by_beam and r in shares)]


def _is_round(gy: float, fractions: int | None) -> bool:
    """Whole Gy, or a multiple of 5 cGy a fraction. A dose calculated at a point rarely is."""
    return any(abs(n - round(n)) < 1e-3 for n in (gy, 20 * gy / (fractions or 1)))


def _target_of(
    reference: DoseReference, found: StructureSet, by_number: Mapping[int, str]
) -> str | None:
    """None where the reference is to a volume that is not drawn here."""
    spellings = {name.casefold(): name for name in found.drawn.values()}
    described = spellings.get(reference.description.casefold())
    if reference.roi_number is not None and not reference.is_point:
        name = by_number.get(reference.roi_number, described)
        return WHOLE_PLAN if name and found.structures[name].kind == "EXTERNAL" else name
    # A site is a clinical label, such as Breast, and refers to no contour (PS3.3 C.8.8.10).
    return described if described and _is_target(found.structures[described]) else WHOLE_PLAN


def _is_target(structure: Structure) -> bool:
    names = {standard_name(structure.name), *possible_names(structure.name)}
    return structure.kind == "PTV" or not names.isdisjoint(TARGET_TYPES)
