"""An accepted plan starts a library, or joins one."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from slicer.i18n import tr as _

from anatomyrt.errors import InputError
from anatomyrt.planning.roles import doses_text
from anatomyrt.slicer_support.logic.jobs import Job
from anatomyrt.slicer_support.logic.stage import Stage
from anatomyrt.workflows.planning.auto import DICOM_FOLDER
from anatomyrt.workflows.planning.library import add_cases
from anatomyrt.workflows.planning.options import CaseOptions
from KnowledgePlanningLib.logic.library import growth_text
from KnowledgePlanningLib.logic.plan import PlanStage


@dataclass(frozen=True)
class AcceptedPlan:
    library: Path
    case: str
    prescription: str
    is_new: bool
    """False if the library held this plan already."""
    total: int
    flags: list[str]
    growth: str
    """What more plans would bring."""


class AcceptStage(Stage[AcceptedPlan]):
    key, title = "accepted", _("Keep this patient's plan in a library")
    result_type = AcceptedPlan

    def __init__(self, plan: PlanStage) -> None:
        super().__init__(plan.state, plan.library, plan.patient)
        self.library, self.patient, self.plan = plan.library, plan.patient, plan

    @property
    def stale(self) -> bool:
        """What was added stays added."""
        return False

    def lacks(self, clinical: bool) -> str:
        """Why this plan cannot be added, if it cannot."""
        if not clinical:
            return "" if self.plan.done else _("Optimise first.")
        patient = self.patient.result
        return "" if patient and patient.has_dose else _("The patient has no clinical dose.")

    def add(self, clinical: bool) -> Job[AcceptedPlan]:
        yield from self.begin()
        if why := self.lacks(clinical):
            raise InputError(why)
        library, options = self.library, self.patient.case_options
        file, patient = library.destination, self.patient.current
        path = patient.path if clinical else self.plan.current.folder / DICOM_FOLDER
        options = CaseOptions(  # The prescription on show, whoever stated it.
            prescription_gy=patient.prescription_gy,
            fractions=patient.fractions,
            names=options.names,
            plan=options.plan if clinical else None,
            not_applicable=options.not_applicable,
        )
        adding = self.call(add_cases, file, [path], library.protocol_file, case_options=options)
        result = yield from library.changing(adding)
        if result.rejected:
            problem = result.rejected[0].problem
            raise InputError(problem.cause, *problem.hints)
        if library.is_library and library.file == file:
            library.list_again()
        case, is_new = [*result.added, *result.unchanged][0], bool(result.added)
        flags = result.flags.get(case, [])
        doses = course_text(patient.prescription_gy, patient.fractions)
        self.finish(AcceptedPlan(file, case, doses, is_new, result.total, flags, growth_text(file)))
        return self.current


def course_text(prescription_gy: Mapping[str, float], fractions: int) -> str:
    return _("{doses} in {count} fractions").format(
        doses=doses_text(prescription_gy), count=fractions
    )
