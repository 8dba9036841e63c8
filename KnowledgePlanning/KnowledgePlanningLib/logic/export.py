"""The objectives, the plan, the predicted dose and the report, in a new folder."""

from dataclasses import dataclass

from slicer.i18n import tr as _

from anatomyrt.results import from_json
from anatomyrt.slicer_support.logic import sources
from anatomyrt.slicer_support.logic.export import Exported, ExportStage
from anatomyrt.slicer_support.logic.jobs import Job
from anatomyrt.workflows.planning.export import export_review
from KnowledgePlanningLib.logic.plan import PlanStage
from KnowledgePlanningLib.logic.settings import NO_SYSTEM


@dataclass(frozen=True)
class ExportedReview(Exported):
    notes: list[str]


class ReviewExportStage(ExportStage[ExportedReview]):
    result_type = ExportedReview

    def __init__(self, plan: PlanStage) -> None:
        super().__init__(plan.state, plan.matches)
        self.settings, self.matches, self.plan = plan.settings, plan.matches, plan

    @property
    def stale(self) -> bool:
        """The plan is not among its `needs`, as the objectives can go without one."""
        has_old_plan = self.settings.export_plan and self.plan.stale
        return super().stale or bool(self.fingerprint and has_old_plan)

    def inputs(self) -> object:
        matches = self.matches
        return [matches.decisions, self.plan.fingerprint, self.settings.reviewer, *matches.basis]

    def missing(self) -> str:
        if no_folder := super().missing():
            return no_folder
        if not self.settings.export_plan:
            return ""
        if not self.plan.done:
            return _("Optimise first, or leave out the automatic plan.")
        if not self.plan.current.lists_unjudged_goals:
            return _("An earlier version made the plan: optimise again, or leave it out.")
        return ""

    def write(self) -> Job[ExportedReview]:
        yield from self.begin()
        settings, patient, fingerprint = self.settings, self.plan.patient.current, self.digest()
        system = [] if settings.system == NO_SYSTEM else [settings.system.lower()]
        written = yield from self.call(
            export_review,
            self.matches.save_reviewed(),
            patient.path,
            self.new_folder("Planning", patient.case),
            formats=["csv", "json", *system],
            existing=settings.existing,
            planned=self.plan.current.folder if settings.export_plan else None,
            prediction=settings.export_prediction and not self.matches.no_dose,
            plan=patient.reading.plan,
            reviewer=settings.reviewer,
            report=settings.export_report,
            library=self.plan.library.file if self.plan.library.is_library else None,
            show_name=settings.show_name,
            patient_id=settings.patient_id.strip(),
        )
        exported = from_json(ExportedReview, written)
        yield from sources.export_new_images(self, patient.path, exported.folder)
        self.finish(exported, fingerprint)
        return self.current
