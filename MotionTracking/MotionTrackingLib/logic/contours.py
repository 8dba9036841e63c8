"""Where the user's contours come from, and which phase they were drawn on."""

from pathlib import Path
from typing import Any

from slicer.i18n import tr as _

from anatomyrt.io.cases.folder import write_case_folder
from anatomyrt.slicer_support import fingerprints
from anatomyrt.slicer_support.desktop import Node
from anatomyrt.slicer_support.logic.jobs import Job
from anatomyrt.slicer_support.logic.stage import Stage
from anatomyrt.slicer_support.scene import inputs
from MotionTrackingLib.logic.scan import ScanStage
from MotionTrackingLib.logic.settings import AS_STATED, BY_NAME, FILE, FOLDER, SCENE, WITH_4DCT


class ContourSource:
    def __init__(self, scan: ScanStage) -> None:
        self._scan, self._settings = scan, scan.settings

    def phase_options(self) -> list[str]:
        return [AS_STATED, BY_NAME, *(f"{percent:g}%" for percent in self._scan.percents)]

    def choose(self, contours: str | Path | Node) -> None:
        """What was said about other contours does not hold for these."""
        settings, before = self._settings, self._chosen()
        if not isinstance(contours, str | Path):
            settings.contours_source, settings.contours_node = SCENE, contours
        elif Path(contours).is_dir():
            settings.contours_source, settings.contours_folder = FOLDER, contours
        else:
            settings.contours_source, settings.contours_file = FILE, contours
        if before is not None and before != self._chosen():
            del settings.contours_phase, settings.same_patient, settings.insist_on_phase

    def choose_phase(self, percent: float) -> None:
        self._scan.require_phase(percent)
        self._settings.contours_phase = f"{percent:g}%"

    def missing(self) -> str:
        if self._settings.contours_source != WITH_4DCT and not self._chosen():
            return _("Choose the contours, or set Contours to “With the 4DCT, or none”.")
        return ""

    def fingerprint(self) -> Any:
        if (chosen := self._chosen()) is None:
            return self._suffix() or None
        measure = fingerprints.of_path if isinstance(chosen, Path) else fingerprints.of_node
        return [measure(chosen), self._suffix()]

    def paths(self, stage: Stage[Any], folder: Path) -> Job[list[Path]]:
        """For a workflow's `structures`. Contours from the scene are written under `folder`."""
        chosen, suffix = self._chosen(), self._suffix()
        if chosen is None:
            return [Path(f"{self._scan.current.fourdct}{suffix}")] if suffix else []
        if not isinstance(chosen, Path):
            yield from stage.pause(0, _("Reading the scene"))
            write_case_folder(folder / "contours", inputs.case_of(chosen))
            chosen = folder / "contours"
        return [Path(f"{chosen}{suffix}")]

    def _suffix(self) -> str:
        """The user's answers, as the workflows take them after a path: "@30%!+same-patient"."""
        settings, phase = self._settings, self._settings.contours_phase
        said = "names" if phase == BY_NAME else phase
        answers = [] if phase in ("", AS_STATED) else [said + "!" * settings.insist_on_phase]
        answers += ["same-patient"] if settings.same_patient else []
        return f"@{'+'.join(answers)}" if answers else ""

    def _chosen(self) -> Path | Node | None:
        settings = self._settings
        paths = {FILE: settings.contours_file, FOLDER: settings.contours_folder}
        source = settings.contours_source
        return settings.contours_node if source == SCENE else paths.get(source)
