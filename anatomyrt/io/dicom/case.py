"""Reading the linked DICOM files of one case."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from anatomyrt.arrays import Array
from anatomyrt.errors import InputError
from anatomyrt.geometry.contours.slabs import has_gaps
from anatomyrt.geometry.grid import Volume
from anatomyrt.geometry.structure import Structure
from anatomyrt.io.dicom.dose import read_dose_sum
from anatomyrt.io.dicom.headers import StructureSetHeader, same_patient
from anatomyrt.io.dicom.images.ct import origin_of, read_ct, series_problem, series_warning
from anatomyrt.io.dicom.images.series import Series
from anatomyrt.io.dicom.linking import OTHER_PATIENT, LinkedCase, series_drawn_on
from anatomyrt.io.dicom.prescription import (
    MIN_COVERING_PEAK,
    USUAL_PEAK,
    Prescription,
    contradicts,
    course_prescription,
    plan_prescription,
)
from anatomyrt.io.dicom.structures import StructureSet, read_structure_set
from anatomyrt.planning.case import Case


def read_structures_on(
    header: StructureSetHeader,
    series: Series | None,
    others: Sequence[Series] = (),
    transforms: Mapping[str, Array] | None = None,
) -> StructureSet:
    """`others` are further series, such as an MR, that some of the contours may be drawn on."""
    by_image: dict[str, Array] = {}
    for other in others:
        if (planes := _planes(other)) is not None:
            by_image |= dict.fromkeys((s.uid for s in other.slices), planes)
    return read_structure_set(header, _planes(series) if series else None, by_image, transforms)


def _planes(series: Series) -> Array | None:
    """Only a series without holes can say how thick each contour is."""
    return None if series_problem(series) or has_gaps(series.heights) else series.corners


def type_notes(structures: Mapping[str, Structure]) -> list[str]:
    """The types end the file, so a copy that was cut short may lack only them."""
    is_typed = any(structure.kind for structure in structures.values())
    return [] if is_typed else ["The structure set gives no structure types."]


def read_linked_case(
    linked: LinkedCase, ct: bool, dose: bool, relative_gy: float | None = None
) -> Case:
    plans, series = linked.plans, linked.ct
    if not same_patient(linked.headers):
        raise InputError(OTHER_PATIENT)
    structure_set = _read_structures(linked)
    notes = [*linked.notes, *structure_set.notes]
    structures = structure_set.structures
    notes += [f"A plan that is used here {why}." for p in plans if (why := p.not_for_treatment)]
    drawn = structure_set.drawn.values()
    if empty := [name for name, s in structures.items() if name not in drawn and not s.problem]:
        notes.append(f"Points, lines or empty, and so without volume: {', '.join(empty)}.")
    notes += type_notes(structures)
    if series and (problem := series_problem(series)):
        notes.append(f"The CT is not used: it {problem}.")
        series = None
    if ct and series and (warning := series_warning(series)):
        notes.append(f"The CT {warning}.")
    total = None
    if dose and linked.dose and linked.dose.problem:
        notes.append(linked.dose.problem)
    elif dose and linked.dose:
        notes += linked.dose.notes
        total = read_dose_sum(linked.dose.files, relative_gy)
    prescription = _prescription(linked, structure_set, total, relative_gy)
    fractions = plans[0].fractions if len(plans) == 1 and linked.plans_apply else None
    if total and fractions and _fits_one_fraction(total, prescription, fractions):
        notes.append(f"The dose peaks at {total.values.max():.3g} Gy, and may be one fraction's.")
        prescription, fractions = Prescription.left_open([prescription]), None
    counts = tuple(count for plan in plans for count in plan.fraction_groups.values())
    delivered = plans if linked.plan or linked.plans_apply else ()
    techniques = {plan.technique for plan in delivered}
    return Case(
        id=linked.id,
        structures=structures,
        dose=total,
        ct=read_ct(series) if ct and series else None,
        prescription_gy=prescription.by_target,
        untied_gy=tuple(sorted(prescription.untied_gy)),
        target_ranges_gy=tuple(r for plan in plans for r in plan.target_ranges_gy),
        fractions=fractions,
        phase_fractions=counts if any(counts) and not fractions else (),
        beams=tuple(beam for plan in delivered for beam in plan.beams),
        position=(series.first.position if series else "") or (plans[0].position if plans else ""),
        technique=techniques.pop() if len(techniques) == 1 else "",
        origin=origin_of(series) if series else linked.origin,
        notes=(*notes, *prescription.notes),
        synthetic=linked.structure_set.synthetic,
        has_predicted_dose=bool(total and linked.dose and linked.dose.files[0].is_predicted),
    )


def _fits_one_fraction(dose: Volume, prescription: Prescription, fractions: int) -> bool:
    """Whatever their labels say, some systems export the dose of one fraction."""
    ratio = float(dose.values.max()) / max(prescription.levels_gy, default=math.inf)
    return ratio < USUAL_PEAK[0] <= ratio * fractions <= USUAL_PEAK[1]


def _read_structures(linked: LinkedCase) -> StructureSet:
    def read(header: StructureSetHeader) -> StructureSet:
        own = series_drawn_on(header, linked.images)
        series = linked.ct if linked.ct in own else own[0] if len(own) == 1 else None
        return read_structures_on(header, series, linked.images, linked.transforms)

    found = read(linked.structure_set)
    for added in map(read, linked.segmentations):
        if repeated := sorted(added.structures.keys() & found.structures.keys()):
            raise InputError(f"Two files have a structure {repeated[0]!r}: give only one of them.")
        # A plan's ROI numbers are never negative, so they cannot refer to these.
        drawn = dict(enumerate(added.drawn.values(), min([0, *found.drawn]) - len(added.drawn)))
        found = replace(
            found,
            structures=found.structures | added.structures,
            drawn=found.drawn | drawn,
            notes=(*found.notes, *added.notes),
        )
    return found


def _prescription(
    linked: LinkedCase, found: StructureSet, dose: Volume | None, relative_gy: float | None
) -> Prescription:
    parts = [plan_prescription(plan, found, linked.structure_set.uid) for plan in linked.plans]
    untied = Prescription.left_open(parts)
    if not linked.plans_apply:
        return untied
    total = course_prescription(parts, found.structures)
    if len(parts) < 2 or not (dose and linked.dose and total.by_target):
        return total
    # Each plan of a course may state the course's total, and not its own share.
    if dose.values.max() < MIN_COVERING_PEAK * max(total.by_target.values()):
        return untied
    for plan, part in zip(linked.plans, parts, strict=True):
        if own := [file for file in linked.dose.files if file.plans == (plan.uid,)]:
            peak = float(read_dose_sum(own, relative_gy).values.max())
            own_gy = max(part.levels_gy)
            is_short = peak < MIN_COVERING_PEAK * own_gy
            if is_short or contradicts(peak, own_gy, plan.fractions, bool(plan.beams)):
                return untied
    return total
