"""Judging a finished plan by the goals and, with a library, by its predicted dose."""

from pathlib import Path

from slicer.i18n import tr as _

from anatomyrt.io.storage.raw import read_raw
from anatomyrt.planning.check import CheckResult
from anatomyrt.planning.matching.result import DvhBand
from anatomyrt.slicer_support import desktop, fingerprints
from anatomyrt.slicer_support.logic.jobs import Job, scratch_folder
from anatomyrt.slicer_support.logic.settings import Stored, required
from anatomyrt.workflows.planning.check import check_plan
from anatomyrt.workflows.planning.options import CaseOptions
from anatomyrt.workflows.planning.viewing import (
    CHECKED_DOSE,
    HOT_REGIONS,
    CheckedCurves,
    open_check,
    read_prediction,
)
from KnowledgePlanningLib.logic.patient import PatientStage
from KnowledgePlanningLib.logic.settings import typed_values
from KnowledgePlanningLib.logic.view import CLINICAL, PREDICTED, Layer, ShownStage
from KnowledgePlanningLib.scene import case_nodes, charts

DOSE, HOTTER = "Checked dose", "Hotter than predicted"


class CheckStage(ShownStage[CheckResult]):
    key, title = "check", _("Check the plan")
    result_type = CheckResult
    _curves = Stored[CheckedCurves](CheckedCurves, "check.curves")

    def __init__(self, patient: PatientStage) -> None:
        super().__init__(patient.view, patient.library, patient)
        self.library, self.patient = patient.library, patient

    def inputs(self) -> object:
        """A library's protocol and plans can change outside Slicer."""
        file = self.settings.library_file if self.library.is_library else None
        return [self._choices(), fingerprints.of_path(file)]

    def missing(self) -> str:
        patient = self.patient.result
        has_dose = (patient and patient.has_dose) or self.settings.sum_plans
        return "" if has_dose else _("The patient has no clinical dose.")

    def check(self) -> Job[CheckResult]:
        yield from self.begin()
        source, path, choices = self.library.source, self.patient.current.path, self._choices()
        with scratch_folder() as raw:
            result, curves = yield from self.call(open_check, source, path, raw, self._options())
            if choices != self._choices():
                return result
            self.finish(result)  # Only now, as a check may fill the library's caches.
            self._curves, top_gy = curves, max(result.prescription_gy.values())
            case_nodes.set_dose(self.results, DOSE, read_raw(raw / CHECKED_DOSE), top_gy)
            case_nodes.set_prediction(self.results, read_prediction(raw), top_gy)
            self.results.remove(HOTTER)
            if result.hotter:
                case_nodes.set_outline(self.results, HOTTER, read_raw(raw / HOT_REGIONS))
        organs = [*(row.structure for row in result.matches), None]
        self.view.compare(CLINICAL, structure=organs[0])
        return result

    def report(self) -> Job[Path]:
        yield from self.begin()
        desktop.ensure_report_libraries()
        result = yield from self.call(
            check_plan,
            self.library.source,
            self.patient.current.path,
            self.output_folder,
            case_options=self._options(),
            show_name=self.settings.show_name,
        )
        return Path(required(result.report, _("The report")))

    def show(self, structure: str | None = None) -> None:
        self.view.keep(CLINICAL, structure=structure)

    def show_hotter(self, number: int) -> None:
        """One of the places where the plan is hotter than predicted."""
        self.view.compare(CLINICAL)
        self.view.mark((self.current.hotter or [])[number].position_mm)

    def layers(self) -> dict[str, Layer]:
        dose, hotter = map(self.results.find, (DOSE, HOTTER))
        checked = {CLINICAL: self.patient.layer(dose, hotter)} if dose else {}
        return checked | self.patient.predicted_layers(self.results)

    def curves(self) -> dict[str, charts.Curves]:
        expected = {name: band.expected for name, band in self.bands().items()}
        return {CLINICAL: self._shown.dvhs, PREDICTED: expected} if self._shown else {}

    def bands(self) -> dict[str, DvhBand]:
        return self._shown.bands if self._shown else {}

    @property
    def _shown(self) -> CheckedCurves | None:
        return self._curves if self.result else None

    def _options(self) -> CaseOptions:
        settings, options = self.settings, self.patient.case_options
        if not settings.sum_plans:
            return options
        return CaseOptions(
            sum_plans=True,
            prescription_gy=typed_values(settings.sum_gy),
            fractions=settings.sum_fractions or None,
            names=options.names,
            not_applicable=options.not_applicable,
        )

    def _choices(self) -> list[object]:
        settings = self.settings
        summing = [settings.sum_plans, settings.sum_gy, settings.sum_fractions]
        return [*summing, settings.not_applicable.strip(), *(s.fingerprint for s in self.needs)]
