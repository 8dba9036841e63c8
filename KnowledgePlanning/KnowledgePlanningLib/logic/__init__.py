"""The module's state and jobs, with no widget."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from slicer.i18n import tr as _

from anatomyrt.errors import Hint, InputError
from anatomyrt.io.protocol_file import BUILT_IN, ProtocolError
from anatomyrt.io.protocol_table import GoalRow
from anatomyrt.planning.check import CheckResult
from anatomyrt.planning.matching.result import MatchResult
from anatomyrt.slicer_support import desktop, fingerprints
from anatomyrt.slicer_support.desktop import Node
from anatomyrt.slicer_support.logic.jobs import Job, action
from anatomyrt.slicer_support.logic.module import ModuleLogic, Task
from anatomyrt.slicer_support.logic.settings import required
from anatomyrt.slicer_support.scene.dicom import DicomChoice
from anatomyrt.workflows.machine import MachineResult
from anatomyrt.workflows.planning.library import ImportResult, StoredPlan
from anatomyrt.workflows.planning.sample import make_sample
from anatomyrt.workflows.planning.viewing import LoadedPatient
from KnowledgePlanningLib.logic.accepted import AcceptedPlan, AcceptStage
from KnowledgePlanningLib.logic.cases import CasesStage
from KnowledgePlanningLib.logic.check import CheckStage
from KnowledgePlanningLib.logic.export import ExportedReview, ReviewExportStage
from KnowledgePlanningLib.logic.library import LibraryStage
from KnowledgePlanningLib.logic.library_import import ImportStage
from KnowledgePlanningLib.logic.linac import LinacStage
from KnowledgePlanningLib.logic.matches import PINNED, REJECTED, MatchStage
from KnowledgePlanningLib.logic.patient import PatientStage
from KnowledgePlanningLib.logic.plan import PlanStage, SavedPlan
from KnowledgePlanningLib.logic.protocol import ProtocolTable
from KnowledgePlanningLib.logic.recalculation import RecalculationStage, SavedRecalculation
from KnowledgePlanningLib.logic.settings import (
    CHECK,
    DATABASE,
    FOLDER,
    FROM_FILE,
    LIBRARY,
    OWN_GOALS,
    PLAN,
    RECALCULATE,
    SCENE,
    VMAT,
)
from KnowledgePlanningLib.logic.settings import PlanningSettings as S
from KnowledgePlanningLib.logic.view import PlanningView

Doses = Mapping[str, float]


class KnowledgePlanningLogic(ModuleLogic):
    """The whole job, for the panel and for the Python console.

        logic = slicer.util.getModuleLogic("KnowledgePlanning")
        logic.open_library("cervix.library")
        logic.load_patient("new patient")
        logic.reject(logic.match_patient().ranking[0].case, "Bladder far fuller")
        logic.optimise()
        logic.export("exports")

    With no library, start with `open_protocol("goals.csv", 60, 20)`, and reject nothing.

    An argument sets the panel's control for it, and one that is left out keeps that control's
    value. `settings` holds every control. A call that belongs to one task switches the panel to
    it. Bad input raises `InputError`.
    """

    def __init__(self, parent: object = None) -> None:
        super().__init__(parent)
        self.settings = S(self.state)
        self.view = PlanningView(self.settings)
        self.library = LibraryStage(self.view)
        self.patient = PatientStage(self.library)
        self.matches = MatchStage(self.patient)
        self.plan = PlanStage(self.matches)
        self.exported = ReviewExportStage(self.plan)
        self.checked = CheckStage(self.patient)
        self.recalculation = RecalculationStage(self.view)
        self.linac = LinacStage(self.settings)
        self.imported = ImportStage(self.library)
        self.cases = CasesStage(self.library)
        self.accepted = AcceptStage(self.plan)
        planning = self.library, self.patient, self.matches, self.plan, self.exported
        checking = self.library, self.patient, self.checked
        keeping = self.imported, self.cases, self.accepted
        self.set_tasks(
            self.view,
            Task(PLAN, _("Plan a new patient"), planning, [self.linac]),
            Task(CHECK, _("Check a finished plan"), checking, [self.accepted]),
            Task(RECALCULATE, _("Recalculate a finished plan"), [self.recalculation], [self.linac]),
            Task(LIBRARY, _("Keep the library and protocol"), [self.library], keeping),
        )

    def switch_task(self, task: str = "") -> None:
        """Show the steps and the latest results of "Plan", "Check", "Recalculate" or "Library"."""
        super().switch_task(task)
        self.view.show_latest()

    @action
    def load_sample(self) -> Job[MatchResult]:
        """Make a library of synthetic cervix plans, and match one more synthetic patient."""
        self._enter(PLAN)
        yield from self.open_sample.job()
        return required(self.match(), _("The match"))

    @action
    def open_sample(self) -> Job[None]:
        """Take the sample as far into the present task as needs no decision."""
        if not self.library.offered:
            self._enter(PLAN)
        yield from self.library.begin(check=False)
        folder = desktop.sample_folder("Synthetic cervix")
        sample = yield from self.library.call(make_sample, folder)
        self.settings.clear(S.plan_label, S.fractions, S.only_gy, S.only_position, S.only_technique)
        yield from self.open_library.job(sample.library)
        if self.patient.offered:
            yield from self.load_patient.job(sample.patient)
            yield from (self.matches.find() if self.matches.offered else self.checked.check())

    @action
    def open_library(self, library: str | Path | None = None) -> Job[list[StoredPlan]]:
        """Choose a library's file, and list its plans."""
        self.settings.update(library_file=library, goals_from=OWN_GOALS)
        return (yield from self.library.open())

    @action
    def open_protocol(
        self,
        protocol: str | Path,
        prescription_gy: float | Doses | None = None,
        fractions: int | None = None,
    ) -> Job[ProtocolTable]:
        """Use a built-in protocol, a protocol file or a CSV of goals, with no library.

        The prescription and fractions are a CSV's. Its mistakes are raised together.
        """
        settings = self.settings
        if protocol in BUILT_IN:
            settings.update(goals_from=protocol)
        else:
            settings.update(goals_from=OWN_GOALS, library_file=protocol)
        if (prescription_gy or fractions) and not self.library.is_spreadsheet:
            message = _("{protocol} has its own prescription and fractions: edit those.")
            raise InputError(message.format(protocol=protocol))
        if isinstance(prescription_gy, int | float):
            settings.table_prescription = f"{prescription_gy:g}"
        else:
            settings.update(table_prescription=prescription_gy or "")
        settings.table_fractions = fractions or 0
        yield from self.library.open()
        table = required(self.library.table, _("The protocol"))
        if table.mistakes:
            raise ProtocolError(table.name, table.mistakes)
        return table

    def edit_protocol(self, rows: Sequence[GoalRow], fractions: int | None = None) -> ProtocolTable:
        """Replace the open protocol's rows. Read the `mistakes` of the table that is returned."""
        return self.library.edit(rows, fractions)

    @action
    def store_protocol(self) -> Job[None]:
        """Give the open library its protocol as it was edited in the "Library" task."""
        return (yield from self.library.store_protocol())

    def save_protocol(self, file: str | Path | None = None) -> Path:
        """Write the protocol, with its edits, as a file for other patients."""
        self.settings.update(protocol_copy=file)
        return self.library.save_protocol()

    @action
    def add_plans(
        self,
        library: str | Path | None = None,
        folder: str | Path | None = None,
        protocol: str | Path | None = None,
        *,
        names: Mapping[str, str | None] | None = None,
        prescription_gy: Doses | None = None,
        fractions: int | None = None,
    ) -> Job[ImportResult]:
        """Import the plans under `folder`, as `add_cases` does, and open the library.

        `protocol` is a built-in name or a file. An existing library keeps its own.
        """
        self.settings.update(library_file=library, plans_folder=folder)
        self.settings.update(goals_from=OWN_GOALS if library else None)
        self.settings.update(plans_prescription=prescription_gy, plans_fractions=fractions)
        if protocol in (None, *BUILT_IN):
            self.settings.update(protocol=protocol)
        else:
            self.settings.update(protocol=FROM_FILE, protocol_file=protocol)
        self.imported.answer(names or {})
        return (yield from self.imported.add())

    @action
    def load_patient(
        self,
        source: str | Path | DicomChoice | Node | None = None,
        ct: Node | None = None,
        dose: Node | None = None,
        *,
        names: Mapping[str, str | None] | None = None,
        prescription_gy: Doses | None = None,
        fractions: int | None = None,
        plan: str | None = None,
    ) -> Job[LoadedPatient]:
        """Read a folder, a study of the DICOM database, or a segmentation, `ct` and `dose` node.

        The keywords are those of `CaseOptions`. A new patient clears the last one's settings.
        """
        settings = self.settings
        if isinstance(source, str | Path):
            settings.update(patient_source=FOLDER, patient_folder=source)
        elif isinstance(source, DicomChoice):
            settings.update(patient_source=DATABASE, patient_dicom=source)
        elif source is not None:
            settings.patient_source, settings.patient_segmentation = SCENE, source
            settings.patient_ct, settings.patient_dose = ct, dose
        if not self.patient.offered:
            self._enter(PLAN)
        self.patient.forget_last_patient()
        settings.update(fractions=fractions, plan_label=plan)
        if names:
            self.patient.set_roles(names)
        if prescription_gy is not None:
            self.patient.set_prescription(prescription_gy)
        return (yield from self.patient.load())

    @action
    def match_patient(self, not_applicable: Sequence[str] | None = None) -> Job[MatchResult]:
        """Derive the objectives: from the goals, and from the closest anatomies of a library."""
        self._enter(PLAN)
        self.settings.update(not_applicable=not_applicable)
        return (yield from self.matches.find())

    def match(self) -> MatchResult | None:
        """The last match in this scene, under the reviewer's decisions, or None."""
        fingerprints.forget_paths()
        return self.matches.reviewed

    def reject(self, case: str, reason: str = "") -> MatchResult:
        """Base no objective on this match."""
        return self.matches.decide(case, REJECTED, reason)

    def pin(self, case: str, reason: str = "") -> MatchResult:
        """Always base the objectives on this match."""
        return self.matches.decide(case, PINNED, reason)

    def undo(self, case: str) -> MatchResult:
        """Withdraw the decision on this match."""
        return self.matches.decide(case, "")

    def override(self, key: str, value: float | None) -> MatchResult:
        """Set the value of an objective, such as "Rectum V45Gy[%]". None withdraws it."""
        return self.matches.override(key, value)

    def add_objective(self, objective: str) -> MatchResult:
        """Such as "Rectum V40Gy <= 30%, weight 20". `override` with None takes it away again."""
        return self.matches.add(objective)

    @action
    def optimise(
        self,
        segments: int | None = None,
        densities: Mapping[str, float] | None = None,
        *,
        technique: str | None = None,
        arcs: int | Sequence[str] | None = None,
        machine: str | Path | None = None,
        ct_curve: str | Path | None = None,
    ) -> Job[SavedPlan]:
        """Plan by the reviewed objectives. The arguments are those of `PlanOptions`."""
        self._enter(PLAN)
        settings = self.settings
        settings.update(segments=segments, densities=densities)
        settings.update(technique=technique and technique.upper())
        if arcs is not None and settings.technique != VMAT:
            hint = Hint(_("plan arcs"), "technique", "vmat")
            raise InputError(_("Step and shoot has no arcs"), hint)
        settings.update(arcs=str(arcs) if isinstance(arcs, int) else arcs)
        self.linac.choose(machine, ct_curve)
        return (yield from self.plan.optimise())

    @action
    def check_plan(
        self,
        sum_plans: bool | None = None,
        prescription_gy: Doses | None = None,
        fractions: int | None = None,
    ) -> Job[CheckResult]:
        """Judge the clinical plan, or with `sum_plans` a course and boost of these totals."""
        self._enter(CHECK)
        self.settings.update(sum_plans=sum_plans, sum_gy=prescription_gy, sum_fractions=fractions)
        if (prescription_gy or fractions) and not self.settings.sum_plans:
            hint = Hint(_("ask for one"), "sum_plans")
            raise InputError(_("Totals are for a sum of plans"), hint)
        return (yield from self.checked.check())

    @action
    def accept_plan(
        self, library: str | Path | None = None, clinical: bool = False
    ) -> Job[AcceptedPlan]:
        """Add the automatic plan, or the `clinical` one, to the open library.

        With a protocol alone, it goes to `library`, which is started if need be.
        """
        if library and self.library.is_library and Path(library).absolute() != self.library.file:
            raise InputError(_("A plan joins the library that is open: name no other."))
        self.settings.update(new_library=library)
        return (yield from self.accepted.add(clinical))

    @action
    def recalculate(
        self,
        folder: str | Path | DicomChoice | None = None,
        *,
        plan: str | None = None,
        body: str | None = None,
        fractions: int | None = None,
        densities: Mapping[str, float] | None = None,
        output_factor: float | None = None,
        machine: str | Path | None = None,
        ct_curve: str | Path | None = None,
    ) -> Job[SavedRecalculation]:
        """Compute the dose of the RT Plan in `folder`. The keywords are `RecalculationOptions`'."""
        self._enter(RECALCULATE)
        settings = self.settings
        if isinstance(folder, DicomChoice):
            settings.update(recalculation_source=DATABASE, recalculation_dicom=folder)
        elif folder:
            settings.update(recalculation_source=FOLDER, recalculation_folder=folder)
        settings.update(output_factor=output_factor)
        self.recalculation.forget_last_patient()
        settings.update(recalculation_plan=plan, recalculation_body=body)
        settings.update(recalculation_fractions=fractions, recalculation_densities=densities)
        self.linac.choose(machine, ct_curve)
        return (yield from self.recalculation.recalculate())

    @action
    def export(
        self,
        folder: str | Path | None = None,
        system: str | None = None,
        *,
        plan: bool | None = None,
        prediction: bool | None = None,
        report: bool | None = None,
        patient_id: str | None = None,
    ) -> Job[ExportedReview]:
        """Write the objectives, `plan`, `prediction` and `report` into a new folder there.

        `system` is "Eclipse", "RayStation", "Pinnacle" or "Monaco".
        """
        self._enter(PLAN)
        self.settings.update(export_folder=folder, system=system, patient_id=patient_id)
        self.settings.update(export_plan=plan, export_prediction=prediction, export_report=report)
        return (yield from self.exported.write())

    @action
    def save_machine(self, plan: str | Path, file: str | Path) -> Job[MachineResult]:
        """Write the machine of an RT Plan as a `file` that can be edited, and choose that."""
        self.linac.choose(plan, None)
        self.settings.machine_copy = Path(file)
        return (yield from self.linac.save())

    def _enter(self, task: str) -> None:
        if self.task.key != task:
            self.switch_task(task)
