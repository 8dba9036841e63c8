"""The dose that the moving structures get, beside the static one."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from slicer.i18n import tr as _

from anatomyrt.dose.dvh.metrics import Metric
from anatomyrt.errors import Hint, InputError
from anatomyrt.geometry.grid import Volume
from anatomyrt.io.images import write_volume
from anatomyrt.io.storage.raw import read_raw, write_raw
from anatomyrt.motion.cycle import is_window
from anatomyrt.motion.management.accumulation import DoseResult
from anatomyrt.slicer_support import fingerprints
from anatomyrt.slicer_support.desktop import Node
from anatomyrt.slicer_support.logic import sources
from anatomyrt.slicer_support.logic.export import Exported, ExportStage
from anatomyrt.slicer_support.logic.jobs import Job, scratch_folder
from anatomyrt.slicer_support.logic.settings import required, typed_names, typed_numbers
from anatomyrt.slicer_support.scene import colours, dicom, volumes
from anatomyrt.slicer_support.scene.dicom import DicomChoice
from anatomyrt.workflows.motion.dose import accumulate_dose
from anatomyrt.workflows.motion.viewing import is_original_dose, open_dose
from MotionTrackingLib.logic.contours import of_source
from MotionTrackingLib.logic.model import ModelStage
from MotionTrackingLib.logic.review import ReviewStage
from MotionTrackingLib.logic.settings import (
    DATABASE,
    FILE,
    GATE,
    GATED_SESSION,
    MID_POSITION,
    SCENE,
    SESSION,
    MotionSettings,
)
from MotionTrackingLib.logic.strategies import StrategyStage

PLANNED_DOSE = "Planned dose"


@dataclass(frozen=True)
class MovingDose(Exported):
    dose: DoseResult


class DoseStage(ExportStage[MovingDose]):
    key, title, result_type = "dose", _("Dose with motion"), MovingDose

    def __init__(self, model: ModelStage, review: ReviewStage, compared: StrategyStage) -> None:
        super().__init__(model.state, model.scan)
        self._model, self._review, self._compared = model, review, compared
        self._settings = model.settings

    @property
    def of_session(self) -> bool:
        return self._settings.dose_over in (SESSION, GATED_SESSION)

    @property
    def model_path(self) -> Path:
        """Never an adapted one, which is not in the planned dose's coordinates."""
        return required(self._model.model_path, _("The model"))

    def reference_options(self) -> list[str]:
        return [MID_POSITION, *(f"{percent:g}%" for percent in self._model.scan.percents)]

    def inputs(self) -> Any:
        settings, dose = self._settings, of_source(self._source())
        over: Any = None
        if self.of_session:
            over = fingerprints.of_path(settings.session)
        elif settings.dose_over == GATE:
            over = settings.dose_gate.strip() or self._chosen_window()
        asked = settings.static_on, settings.metrics, settings.prescription_gy, settings.relative_gy
        return [self._model.inputs(), dose, settings.dose_over, over, *asked]

    def missing(self) -> str:
        settings = self._settings
        if not self._source():
            return _("Choose the planned dose.")
        if self.of_session and not settings.session:
            return _("Choose the folder that “Export a recording” wrote.")
        if settings.dose_over == GATE and not (settings.dose_gate.strip() or self._chosen_window()):
            return _("Type the gate, or choose one in {step}.").format(
                step=self._compared.reference
            )
        return self._model.missing() or self._review.missing_for_itv()

    def choose(
        self, dose: str | Path | DicomChoice | Node | None, gate: Sequence[float] | None
    ) -> None:
        settings = self._settings
        if isinstance(dose, str | Path):
            settings.dose_source, settings.dose_file = FILE, dose
        elif isinstance(dose, DicomChoice):
            settings.dose_source, settings.dose_dicom = DATABASE, dose
        elif dose is not None:
            settings.dose_source, settings.dose_node = SCENE, dose
        if gate is not None:
            settings.dose_over, settings.dose_gate = GATE, ", ".join(f"{p:g}" for p in gate)

    def accumulate(self) -> Job[DoseResult]:
        yield from self.begin()
        fingerprint = self.digest()
        folder = self.new_folder("Dose with motion", self._model.scan.current.case_id)
        asked = self._arguments()
        with scratch_folder() as raw:
            source = yield from self._dose_path(raw)
            yield from self.call(open_dose, source, asked["relative_gy"], raw / "dose.npz")
            if not (self._model.done and self.model_path.exists()):
                yield from self._model.build()
            result = yield from self.call(accumulate_dose, self.model_path, source, folder, **asked)
            planned = read_raw(raw / "dose.npz")
        report = Path(result.report) if result.report else None
        self.finish(MovingDose(folder, report, result), fingerprint)
        self._add_nodes(planned)
        return result

    @property
    def structures(self) -> list[str]:
        """The target first."""
        return list(self.result.dose.structures) if self.result else []

    def _arguments(self) -> dict[str, Any]:
        settings, gate = self._settings, None
        if settings.dose_over == GATE:
            typed = typed_numbers(MotionSettings.dose_gate, self.state, is_range=True)
            gate = typed or self._chosen_window()
            if not (gate and is_window(gate)):  # Before the model is built.
                raise InputError(
                    _("A gate has two phases from 0 to 100%"), Hint(_("type them"), "dose_gate")
                )
        metrics, on = typed_names(settings.metrics), settings.static_on
        for text in metrics:
            Metric.parse(text)  # Before the model is built.
        return {
            "metrics": metrics,
            "gate": gate,
            "session": settings.session if self.of_session else None,
            "gated": settings.dose_over == GATED_SESSION,
            "phase": None if on == MID_POSITION else float(on.removesuffix("%")),
            "prescription_gy": settings.prescription_gy or None,
            "relative_gy": settings.relative_gy or None,
            "report": settings.export_report,
        }

    def _source(self) -> Path | DicomChoice | Node | None:
        settings = self._settings
        chosen = {DATABASE: settings.dose_dicom, SCENE: settings.dose_node}
        return chosen.get(settings.dose_source, settings.dose_file)

    def _dose_path(self, scratch: Path) -> Job[Path]:
        source = required(self._source(), _("The dose"))
        if isinstance(source, Path):
            return source
        if isinstance(source, DicomChoice):
            return (yield from sources.from_database(self, source))
        shown, files = volumes.volume_of(source), dicom.files_behind(source)
        if len(files) == 1:
            write_raw(scratch / "shown.npz", shown)
            if (yield from self.call(is_original_dose, scratch / "shown.npz", files[0])):
                return files[0]
        write_volume(scratch / "dose.nrrd", shown)
        return scratch / "dose.nrrd"

    def _chosen_window(self) -> list[float] | None:
        rows = self._compared.chosen if self._compared.done else []
        return rows[0].window_percent if rows else None

    def _add_nodes(self, planned: Volume) -> None:
        self.results.clear()
        scale = colours.scale(self.results, "Dose colours", colours.COLD_TO_HOT)
        node = self.results.node(PLANNED_DOSE, volumes.VOLUME)
        volumes.set_dose(node, planned, scale, float(planned.values.max()))
