"""Masks, doses, CTs and plans that the user names one by one, alone or beside a case."""

from dataclasses import dataclass, replace
from pathlib import Path

from anatomyrt.errors import InputError
from anatomyrt.geometry.grid import Volume
from anatomyrt.hashing import file_sha256, sha256
from anatomyrt.io.cases.folder import is_predicted, read_dose
from anatomyrt.io.dicom.dose import read_dose_sum
from anatomyrt.io.dicom.dose.choice import choose_doses
from anatomyrt.io.dicom.headers import DoseHeader, same_patient
from anatomyrt.io.dicom.linking import OTHER_PATIENT
from anatomyrt.io.dicom.plan import Plan
from anatomyrt.io.dicom.prescription import plan_prescription
from anatomyrt.io.dicom.structures import StructureSet
from anatomyrt.io.images import image_stem, label_names, read_structures, read_volume
from anatomyrt.planning.case import Case

_UNCHECKED = (
    "The dose has no frame of reference in common with the structures, and is used as placed."
)


@dataclass(frozen=True)
class LooseFiles:
    """The files that the user named beside a case, or in place of one."""

    images: tuple[Path, ...] = ()
    doses: tuple[DoseHeader, ...] = ()
    plans: tuple[Plan, ...] = ()
    """RT Doses and RT Plans count only where there is no structure set to link them to."""

    @property
    def paths(self) -> tuple[Path, ...]:
        """Of the images and the doses."""
        return (*self.images, *(path for dose in self.doses for path in dose.paths))

    def case_id(self) -> str:
        """From the files' contents, whatever their names and order."""
        digests = sorted(bytes.fromhex(file_sha256(file)) for file in self.paths)
        return f"case-{sha256(*digests)[:10]}"


def with_loose_dicom(case: Case, files: LooseFiles, relative_gy: float | None) -> Case:
    if not same_patient((*files.doses, *files.plans)):
        raise InputError(OTHER_PATIENT)
    if len(files.plans) > 1:
        raise InputError(f"{len(files.plans)} plans were named: name one.")
    plan, partial = next(iter(files.plans), None), False
    if files.doses:
        referenced = {dose.plans for dose in files.doses}
        choices, skipped = choose_doses(files.doses, plan, named=True)
        if not choices:
            raise InputError(f"The RT Dose is not used: {min(skipped.values())}. Name another.")
        if len(choices) > 1 or len(referenced) > 1:
            raise InputError(f"{len(files.doses)} doses were named: name one.")
        (choice,) = choices
        if choice.problem:
            raise InputError(choice.problem)
        partial = choice.partial or bool(plan and referenced - {(), (plan.uid,)})
        dose = read_dose_sum(choice.files, relative_gy)
        case = replace(case, notes=(*case.notes, *choice.notes))
        case = _with_dose(case, dose, choice.files[0].is_predicted)
    if plan is None or case.prescription_gy:
        return case
    found = StructureSet(case.structures, dict(enumerate(case.structures)), ())
    stated, counts = plan_prescription(plan, found, ""), tuple(plan.fraction_groups.values())
    return replace(
        case,
        prescription_gy={} if partial else stated.by_target,
        untied_gy=tuple(sorted(stated.levels_gy if partial else stated.untied_gy)),
        fractions=case.fractions or (None if partial else plan.fractions),
        phase_fractions=counts if not case.fractions and (partial or len(counts) > 1) else (),
        target_ranges_gy=plan.target_ranges_gy,
        beams=plan.beams,
        technique=case.technique or plan.technique,
        position=case.position or plan.position,
        notes=(*case.notes, *stated.notes),
    )


def with_loose_images(case: Case, files: LooseFiles, ct: bool) -> Case:
    doses = []
    for file in files.images:
        role = file_role(file)
        if role == "dose":
            doses.append((read_dose(file), is_predicted(file)))
        elif role == "ct":
            case = replace(case, ct=read_volume(file) if ct else None)
        else:
            added = read_structures(file)
            if repeated := added.keys() & case.structures.keys():
                raise InputError(f"Two structures are named {repeated.pop()!r}: leave one out.")
            case = replace(case, structures=case.structures | added)
    if len(doses) > 1 or (doses and files.doses):
        raise InputError("Several doses were named: name one.")
    if not case.structures:
        raise InputError("No structures were named: add an RT Structure Set or a mask.")
    return _with_dose(case, *doses[0]) if doses else case


def _with_dose(case: Case, dose: Volume, predicted: bool) -> Case:
    notes = list(case.notes)
    if case.dose:
        notes.append("The dose file that you named replaces the case's own.")
    if case.origin:
        notes.append(_UNCHECKED)
    return replace(case, dose=dose, notes=tuple(notes), has_predicted_dose=predicted)


def file_role(file: Path) -> str:
    """One of dose, ct and structures: by its name where that is plain, else by its values."""
    stem = (image_stem(file) or "dose").lower()
    if stem in ("ct", "dose"):
        return stem
    if file.name.lower().endswith(".seg.nrrd") or label_names(file):
        return "structures"
    values = read_volume(file).values
    low, high = values.min(), values.max()
    if low < -500:  # Only a CT has the Hounsfield units of air.
        return "ct"
    two_valued = low == 0 and bool(((values == 0) | (values == high)).all())
    mask = two_valued or values.dtype.itemsize == 1 or high <= 1.001
    says_dose = "dose" in stem and "isodose" not in stem and values.dtype.kind == "f"
    return "structures" if mask and not says_dose else "dose"
