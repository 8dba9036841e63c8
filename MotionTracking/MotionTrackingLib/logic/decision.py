"""Export the chosen strategy, with the report to sign."""

from pathlib import Path
from typing import Any

from slicer.i18n import tr as _

from anatomyrt.slicer_support.logic.export import ExportStage
from anatomyrt.slicer_support.logic.jobs import Job
from anatomyrt.workflows.motion.strategies import strategies
from MotionTrackingLib.logic.export import MotionExport, written_to
from MotionTrackingLib.logic.review import ReviewStage
from MotionTrackingLib.logic.settings import IMAGE_KINDS, USUAL_IMAGE
from MotionTrackingLib.logic.strategies import StrategyStage


class DecisionStage(ExportStage[MotionExport]):
    key, title, result_type = "decision", _("Export the decision"), MotionExport

    def __init__(self, compared: StrategyStage, review: ReviewStage) -> None:
        super().__init__(compared.state, compared)
        self._compared, self._review, self._settings = compared, review, compared.settings

    def image_options(self) -> list[str]:
        return [USUAL_IMAGE, *IMAGE_KINDS, *(f"{p:g}%" for p in self._compared.scan.percents)]

    def inputs(self) -> Any:
        settings = self._settings
        return [self._compared.table_key, settings.plan_on, settings.reviewer, settings.reason]

    def missing(self) -> str:
        if (table := self._compared.table) and table.problem:
            return _("There is no PTV to export: see {step}.").format(step=self._compared.reference)
        return self._review.missing_for_itv() or super().missing()

    def export(self) -> Job[MotionExport]:
        yield from self.begin()
        compared, settings, fingerprint = self._compared.current, self._settings, self.digest()
        folder = self.new_folder("Motion decision", compared.findings.case_id)
        plan_on = IMAGE_KINDS.get(settings.plan_on, settings.plan_on)
        made = yield from self.call(
            strategies,
            compared.fourdct,
            folder,
            compared.structures,
            trace=compared.trace,
            settings=self._compared.strategy_settings,
            choose=settings.strategy,
            plan_on=None if plan_on == USUAL_IMAGE else plan_on,
            igtvs=compared.igtvs,
            reviewer=settings.reviewer,
            reason=settings.reason,
            trace_options=compared.trace_options,
            options=compared.options,
            show_name=settings.show_name,
            report=settings.export_report,
        )
        yield from self._compared.scan.add_new_images(self, folder)
        ptvs = [
            f"{r.ptv}: {r.ptv_cc:.1f} cc." for r in made.strategies if r.strategy == made.chosen
        ]
        image = _("Plan on: {image}.").format(image=made.planned_on)
        summary = " ".join([*ptvs, image, written_to(folder)])
        report = Path(made.report) if made.report else None
        self.finish(MotionExport(folder, report, summary), fingerprint)
        return self.current
