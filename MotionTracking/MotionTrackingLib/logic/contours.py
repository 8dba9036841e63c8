"""Where the user's contours come from, and which phase they were drawn on."""

from pathlib import Path
from typing import Any

from slicer.i18n import tr as _

from anatomyrt.io.cases.folder import write_case_folder
from anatomyrt.io.storage.raw import write_raw_case
from anatomyrt.slicer_support import fingerprints
from anatomyrt.slicer_support.desktop import Node
from anatomyrt.slicer_support.logic import sources
from anatomyrt.slicer_support.logic.jobs import Job, scratch_folder
from anatomyrt.slicer_support.logic.stage import Stage
from anatomyrt.slicer_support.scene import dicom, inputs
from anatomyrt.slicer_support.scene.dicom import DicomChoice
from anatomyrt.workflows.motion.viewing import original_contours, require_patient
from MotionTrackingLib.logic.scan import ScanStage
from MotionTrackingLib.logic.settings import (
    AS_STATED,
    BY_NAME,
    DATABASE,
    FILE,
    FOLDER,
    SCENE,
    WITH_4DCT,
)


def of_source(source: Path | DicomChoice | Node | None) -> str:
    """The fingerprint of an input that may come from a file, the DICOM database or the scene."""
    if isinstance(source, DicomChoice):
        return fingerprints.of_dicom(source)
    return (fingerprints.of_path if isinstance(source, Path) else fingerprints.of_node)(source)


class ContourSource:
    def __init__(self, scan: ScanStage) -> None:
        self._scan, self._settings = scan, scan.settings

    def phase_options(self) -> list[str]:
        return [AS_STATED, BY_NAME, *(f"{percent:g}%" for percent in self._scan.percents)]

    def choose(self, contours: str | Path | DicomChoice | Node) -> None:
        """What was said about other contours does not hold for these."""
        settings, before = self._settings, self._chosen()
        if isinstance(contours, DicomChoice):
            settings.contours_source, settings.contours_dicom = DATABASE, contours
        elif not isinstance(contours, str | Path):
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
        return [of_source(chosen), self._suffix()]

    def paths(self, stage: Stage[Any], folder: Path) -> Job[list[Path]]:
        """For a workflow's `structures`. Contours from the scene are written under `folder`."""
        chosen, suffix = self._chosen(), self._suffix()
        if chosen is None:
            return [Path(f"{self._scan.current.fourdct}{suffix}")] if suffix else []
        if isinstance(chosen, DicomChoice):
            chosen = yield from sources.from_database(stage, chosen)
        elif not isinstance(chosen, Path):
            chosen = yield from self._from_scene(stage, chosen, folder)
        return [Path(f"{chosen}{suffix}")]

    def _from_scene(self, stage: Stage[Any], node: Node, folder: Path) -> Job[Path]:
        case, files, loaded = inputs.case_of(node), dicom.files_behind(node), self._scan.current
        if len(files) == 1:
            copy = folder / "original" / fingerprints.of_path(files[0])
            with scratch_folder() as raw:
                write_raw_case(raw, case)
                if original := (yield from stage.call(original_contours, raw, files[0], copy)):
                    return original
        patient_id = dicom.attributes_above(node).get("PatientID")
        if patient_id and not self._settings.same_patient:
            yield from stage.call(require_patient, loaded.fourdct, loaded.phase_table, patient_id)
        write_case_folder(folder / "contours", case)
        return folder / "contours"

    def _suffix(self) -> str:
        """The user's answers, as the workflows take them after a path: "@30%!+same-patient"."""
        settings, phase = self._settings, self._settings.contours_phase
        said = "names" if phase == BY_NAME else phase
        answers = [] if phase in ("", AS_STATED) else [said + "!" * settings.insist_on_phase]
        answers += ["same-patient"] if settings.same_patient else []
        return f"@{'+'.join(answers)}" if answers else ""

    def _chosen(self) -> Path | DicomChoice | Node | None:
        settings = self._settings
        return {
            DATABASE: settings.contours_dicom,
            FILE: settings.contours_file,
            FOLDER: settings.contours_folder,
            SCENE: settings.contours_node,
        }.get(settings.contours_source)
