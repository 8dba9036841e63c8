"""Finding and reading cases: DICOM trees, case folders, and files named one by one."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from anatomyrt.arguments import checked
from anatomyrt.errors import Hint, InputError
from anatomyrt.io.cases.folder import (
    UNCERTAINTY_FILE,
    image_files,
    is_contours_file,
    read_case_folder,
)
from anatomyrt.io.cases.loose_files import LooseFiles, with_loose_dicom, with_loose_images
from anatomyrt.io.dicom.case import read_linked_case
from anatomyrt.io.dicom.course import summed
from anatomyrt.io.dicom.linking import LinkedCase, Links, link
from anatomyrt.io.dicom.prescription import USUAL_PEAK, checked_against_dose
from anatomyrt.io.dicom.scan import DAMAGED, FileScan, list_files, located, scan
from anatomyrt.io.images import image_stem, require_placed_alike
from anatomyrt.planning.case import MAX_DOSE_GY, PREDICTION_NOTE, Case
from anatomyrt.progress import Progress, silent

Paths = Path | str | Sequence[Path | str]
_NOT_ITS_DOSE = (
    "The case has no dose of its own: add its RT Dose, or name the structures and the dose to pair."
)
_NO_STRUCTURES = (
    "No structures were found: give a DICOM folder with an RT Structure Set or a segmentation, or "
    "a folder with one mask for each structure."
)


class SeveralPatientsError(InputError):
    """One case was wanted, and the paths hold more than one patient."""


@dataclass(frozen=True, eq=False)
class CaseSource:
    """A case that was found but not yet read. Cheap to send to another process."""

    id: str
    """A pseudonym."""
    path: Path = field(repr=False)
    """Its folder or structure file. DICOM paths may hold identities: never store or report one."""
    linked: LinkedCase | None = field(default=None, repr=False)
    is_case_folder: bool = False
    loose: LooseFiles = field(default=LooseFiles(), repr=False)
    """Files that the user named beside it: masks, a dose, a CT, a plan."""
    no_dose: str = "The case has no dose: add an RT Dose, or a dose image in Gy."
    problem: str = ""
    """Why these files cannot be read as a case."""

    @property
    def patient(self) -> object:
        """Equal for the plans of one patient. It may hold an identity: never store or report it."""
        return self.linked.structure_set.patient_key if self.linked else self.path

    @property
    def identifiers(self) -> set[str]:
        """What `plan` may call it, in lower case."""
        texts = [self.id]
        if linked := self.linked:
            texts += [linked.plan.label if linked.plan else linked.structure_set.label]
            texts += [text for file in linked.headers for text in (file.uid, file.path.name)]
        return {text.casefold() for text in texts}

    def read(
        self,
        *,
        ct: bool = True,
        dose: bool = True,
        need_dose: bool = False,
        prescription_gy: Mapping[str, float] | None = None,
        fractions: int | None = None,
        relative_gy: float | None = None,
    ) -> Case:
        """See `read_case`."""
        if self.problem:
            raise InputError(self.problem)
        if self.loose.paths:
            own = image_files(self.path) if self.is_case_folder else [self.path]
            require_placed_alike([*own, *self.loose.paths])
        if self.linked:
            case = read_linked_case(self.linked, ct, dose, relative_gy)
        elif self.is_case_folder:
            case = read_case_folder(self.path, with_ct=ct, with_dose=dose)
        else:
            case = Case(self.id, {})
        case = with_loose_images(replace(case, id=self.id), self.loose, ct)
        case = with_loose_dicom(case, self.loose, relative_gy)
        if need_dose and case.dose is None:
            raise InputError(self.no_dose)
        if case.has_predicted_dose:
            case = replace(case, notes=(*case.notes, PREDICTION_NOTE))
        if (self.linked or self.loose.plans) and not prescription_gy:
            case = checked_against_dose(case)
        return prescribed(case, prescription_gy or {}, fractions)


@dataclass(frozen=True)
class Survey:
    """Everything that was found under some paths."""

    scan: FileScan
    links: Links
    sources: list[CaseSource]


@checked
def read_case(
    paths: Paths,
    *,
    plan: str | None = None,
    ct: bool = True,
    dose: bool = True,
    need_dose: bool = False,
    prescription_gy: Mapping[str, float] | None = None,
    fractions: int | None = None,
    relative_gy: float | None = None,
    sum_plans: bool = False,
    progress: Progress = silent,
) -> Case:
    """Read one patient's structures, with the CT, dose and plan where there are any.

    Args:
        paths: A DICOM folder, a case folder, or a list of folders and files.
        plan: Picks one of several plans: by its label, its case id, or the name or UID of one of
            its files.
        ct: False leaves the CT unread, which is quicker.
        dose: False leaves the dose unread.
        need_dose: Refuse a case that has no dose, with the reason.
        prescription_gy: The dose of each target by name, in place of the plan's.
        fractions: The number of fractions, in place of the plan's.
        relative_gy: The dose that a value of 1 stands for, in a dose of relative units.
        sum_plans: Add up a course and its boost: the doses that are named, or else those of every
            plan and fraction group.
        progress: Called with the fraction done and a message.

    Returns:
        The case, in LPS millimetres and Gy. Its `notes` say what was assumed or left out.
    """
    if sum_plans and plan is not None:
        raise InputError("Plans cannot be both summed and chosen: name the doses to sum instead.")
    source, notes = choose_case(as_paths(paths), plan, need_dose, sum_plans, progress)
    case = source.read(
        ct=ct,
        dose=dose,
        need_dose=need_dose,
        prescription_gy=prescription_gy,
        fractions=fractions,
        relative_gy=relative_gy,
    )
    return replace(case, notes=(*case.notes, *notes))


def choose_case(
    paths: list[Path],
    plan: str | None,
    need_dose: bool,
    sum_plans: bool,
    progress: Progress,
    need_plan: bool = False,
) -> tuple[CaseSource, list[str]]:
    """The one case that `read_case` reads, and notes on the choice.

    With `need_plan`, a patient's structure sets that have no RT Plan are passed over.
    """
    found = find_cases(paths, progress)
    sources = [source for source in found if not source.problem]
    named = {located(path) for path in paths}
    notes = []
    if plan is not None:
        matching = [source for source in sources if plan.casefold() in source.identifiers]
        if not matching:
            # A dose that was passed over, such as the physical one, is used once it is named.
            files = {file for file in list_files(paths) if file.name.casefold() == plan.casefold()}
            if files - named:
                return choose_case([*paths, *sorted(files)], plan, need_dose, sum_plans, progress)
            raise InputError(f"No plan here is called {plan!r}: choose from {_listed(sources)}.")
        sources = matching
    elif with_named_dose := [source for source in sources if _dose_is_named(source, named)]:
        sources = with_named_dose
    elif sum_plans:
        planned = [s for s in sources if not s.linked or s.linked.dose or s.linked.plan]
        sources = planned or sources
    elif len(chosen := [s for s in sources if s.linked and s.path in named]) == 1:
        sources = chosen
    elif len({s.linked and s.linked.structure_set.patient_key for s in sources} - {None}) == 1:
        with_dose = [source for source in sources if not source.linked or source.linked.dose]
        sources = with_dose if need_dose and with_dose else sources
        if others := len(found) - len(sources):
            notes = [f"{others} other plan(s) or case(s) here have no usable dose: see inspect."]
        if need_plan:
            sources = [s for s in sources if not s.linked or s.linked.plan] or sources
    if len(sources) == 1:
        return sources[0], ["There is only one dose here to sum."] if sum_plans else notes
    parts = [source.linked for source in sources if source.linked]
    if sum_plans and len(parts) == len(sources):
        course = summed(parts, named)
        return CaseSource(course.id, course.structure_set.path, course), notes
    hints = [Hint("choose one by its label or id", "plan")]
    if need_dose and len(parts) == len(sources) and _can_sum(parts, named):
        hints.append(Hint("add a course and its boost", "sum_plans"))
    several = len({source.patient for source in sources}) > 1 and not sum_plans
    error = SeveralPatientsError if several else InputError
    raise error(f"There are {len(sources)} cases or plans here ({_listed(sources)})", *hints)


def _can_sum(parts: list[LinkedCase], named: set[Path]) -> bool:
    try:
        course = summed(parts, named)
    except InputError:
        return False
    return course.dose is not None and len({(d.plans, d.groups) for d in course.dose.files}) > 1


@checked
def find_cases(paths: Paths, progress: Progress = silent) -> list[CaseSource]:
    """Find every case from the files' headers, without reading images or contours.

    Args:
        paths: A folder, or a list of folders and files. Folders are searched to any depth.
        progress: Called with the fraction done and a message.

    Returns:
        An entry for each case, in the order of the paths, whose `read()` gives the case. A path or
        patient that yields none also gets an entry, whose `problem` says why.
    """
    found = survey(paths, progress)
    roots = [located(path) for path in as_paths(paths)]
    sources = _in_order(found.sources + _failures(found, roots), roots)
    if not found.sources:
        raise InputError(sources[0].problem if sources else _NO_STRUCTURES)
    return sources


def survey(paths: Paths, progress: Progress = silent) -> Survey:
    given = as_paths(paths)
    scanned = scan(given, progress)
    roots = [located(path) for path in given]
    named = {root for root in roots if root.is_file()}
    links = link(scanned, named)
    sources = _dicom_sources(scanned, links) + _folder_sources(scanned, named)
    loose = LooseFiles(tuple(f for f in scanned.other_files if f in named and image_stem(f)))
    if (loose.images or sources) and not links.cases:
        doses = tuple(dose for dose in scanned.doses if not named.isdisjoint(dose.paths))
        loose = LooseFiles(loose.images, doses, tuple(p for p in scanned.plans if p.path in named))
    if loose.paths or loose.plans:
        if len(sources) > 1:
            raise InputError(
                f"Single files were named beside {len(sources)} cases: name one case's files only."
            )
        source = sources[0] if sources else CaseSource(loose.case_id(), loose.paths[0])
        sources = [replace(source, loose=loose)]
    return Survey(scanned, links, _in_order(sources, roots))


def _in_order(sources: list[CaseSource], roots: list[Path]) -> list[CaseSource]:
    order = {root: place for place, root in reversed(list(enumerate(roots)))}

    def place(source: CaseSource) -> int:
        return min(order.get(p, len(roots)) for p in (source.path, *source.path.parents))

    return sorted(sources, key=lambda source: (place(source), source.path))


def as_paths(paths: Paths) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | Path) else [Path(path) for path in paths]


def _dicom_sources(scanned: FileScan, links: Links) -> list[CaseSource]:
    doses = {dose.path: dose for dose in scanned.doses}
    unpaired = [(doses[path], why) for path, why in links.skipped.items() if path in doses]
    damage = [s for s in scanned.skipped if s.kind == DAMAGED]
    with_dose = {case.structure_set.patient for case in links.cases if case.dose}
    sources, seen = [], Counter[str]()
    for case in links.cases:
        header = case.structure_set
        near = [s for s in damage if s.path.is_relative_to(header.path.parent)]
        if near:
            note = f"{len(near)} damaged DICOM file(s) beside this case were left out."
            case = replace(case, notes=(*case.notes, note))
        own = [why for dose, why in unpaired if dose.frame == header.frame]
        own += [why for dose, why in unpaired if dose.path.parent == header.path.parent]
        reasons = [
            case.dose.problem if case.dose else "",
            *(f"The RT Dose is not used: {why}. See inspect." for why in own[:1]),
            *(skipped.why for skipped in near[:1]),
            _NOT_ITS_DOSE if header.patient in with_dose else "",
            CaseSource.no_dose,
        ]
        seen[case.id] += 1
        name = case.id if seen[case.id] == 1 else f"{case.id}-{seen[case.id]}"
        sources.append(CaseSource(name, header.path, case, no_dose=next(filter(None, reasons))))
    return sources


def _folder_sources(scanned: FileScan, named: set[Path]) -> list[CaseSource]:
    """Folders of images, unless they lie among a DICOM case's files."""
    dicom = {header.path.parent for header in scanned.structure_sets}
    dicom |= {path.parent for path in scanned.copies}
    folders = dict.fromkeys(
        file.parent
        for file in scanned.other_files
        if (image_stem(file) or "ct").lower() not in ("ct", "dose") or is_contours_file(file)
        if file not in named and file.name != UNCERTAINTY_FILE
    )
    return [CaseSource(f.name, f, is_case_folder=True) for f in folders if f not in dicom]


def _failures(found: Survey, roots: list[Path]) -> list[CaseSource]:
    scanned = found.scan
    homes = {s.path if s.is_case_folder else s.path.parent for s in found.sources}
    problems: dict[Path, str] = {}
    for skipped in scanned.skipped:
        if skipped.kind == DAMAGED and homes.isdisjoint(skipped.path.parents):
            problems.setdefault(skipped.path.parent, skipped.why)
    patients = {header.patient for case in found.links.cases for header in case.headers}
    loose = {path for source in found.sources for path in source.loose.paths}
    loose |= {plan.path for source in found.sources for plan in source.loose.plans}
    files = (*scanned.doses, *scanned.plans, *(series.first for series in scanned.series))
    for header in files:
        if header.patient not in patients and header.path not in loose:
            patients.add(header.patient)
            if problems.keys().isdisjoint(header.path.parents):
                problems[header.path.parent] = _NO_STRUCTURES
    accounted = [*problems, *scanned.copies, *(s.path for s in found.sources)]
    accounted += [header.path for header in files]
    occupied = {folder for path in accounted for folder in (path, *path.parents)}
    problems |= {root: _NO_STRUCTURES for root in roots if root.is_dir() and root not in occupied}
    return [
        CaseSource(f"unreadable-{number}", path, problem=problem)
        for number, (path, problem) in enumerate(problems.items(), start=1)
    ]


def _dose_is_named(source: CaseSource, named: set[Path]) -> bool:
    dose = source.linked.dose if source.linked else None
    return dose is not None and not named.isdisjoint(dose.files[0].paths)


def _listed(sources: list[CaseSource]) -> str:
    names = [f"{s.id} {s.linked.label if s.linked else ''}".strip() for s in sources[:5]]
    return ", ".join(names) + (", …" if len(sources) > 5 else "")


def prescribed(case: Case, prescription_gy: Mapping[str, float], fractions: int | None) -> Case:
    """With what the user gives in place of what the files state."""
    if not all(0 < gy <= MAX_DOSE_GY for gy in prescription_gy.values()):
        raise InputError(f"A prescription must be above 0 and at most {MAX_DOSE_GY} Gy.")
    if fractions is not None and fractions < 1:
        raise InputError("The number of fractions must be at least 1.")
    case = replace(
        case,
        prescription_gy=dict(prescription_gy) or case.prescription_gy,
        untied_gy=() if prescription_gy else case.untied_gy,
        fractions=fractions or case.fractions,
        phase_fractions=() if fractions else case.phase_fractions,
    )
    if case.untied_gy:
        levels = ", ".join(f"{gy:g}" for gy in case.untied_gy)
        note = f"The files state {levels} Gy, which could not be tied to a target."
        case = replace(case, notes=tuple(dict.fromkeys((*case.notes, note))))
    if case.dose is None or not case.prescription_gy:
        return case
    peak, highest = float(case.dose.values.max()), max(case.prescription_gy.values())
    if USUAL_PEAK[0] <= peak / highest <= USUAL_PEAK[1]:
        return case
    note = (
        f"The dose peaks at {peak:.3g} Gy, but the prescription is {highest:g} Gy: check that "
        "both are for the same plan and number of fractions."
    )
    return replace(case, notes=(*case.notes, note))
