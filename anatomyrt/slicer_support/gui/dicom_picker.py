"""Combo boxes for a patient, study and series of Slicer's DICOM database."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from slicer.i18n import tr as _

from anatomyrt.slicer_support import desktop
from anatomyrt.slicer_support.gui.choice_box import ChoiceBox
from anatomyrt.slicer_support.scene.dicom import DicomChoice, series_of

MISSING = "missing"
"""In place of a patient, study or series that a saved scene names and the database lacks."""


class DicomPicker:
    """It chooses nobody by itself: the first patient of a list is no likelier than the rest."""

    def __init__(self, modalities: Sequence[str], store: Callable[[Any], None]) -> None:
        self.patient, self.study, self.series = ChoiceBox(), ChoiceBox(), ChoiceBox()
        self._modalities, self._store = modalities, store
        self._choice: DicomChoice | None = None
        self._version: Any = None
        self._studies: dict[str, list[str]] = {}
        """Of each patient, those with one of the modalities."""
        self._names: dict[str, str] = {}
        self.patient.on_choice(self._choose_patient)
        self.study.on_choice(self._choose_study)
        self.series.on_choice(self._choose_series)

    def show(self, choice: DicomChoice | None) -> None:
        database = desktop.dicom_database()
        self._list_patients(database)
        patient = database.patientForStudy(choice.study) if database and choice else ""
        self._choice = choice
        prompt = _("Choose a patient") if self._names else _("None: import one first")
        missing = {MISSING: _("No longer in the database")}
        if choice and patient in self._names:
            self.patient.show({"": prompt} | self._names, patient)
            studies = {uid: _study_text(database, uid) for uid in self._studies[patient]}
            study = "" if choice.whole_patient else choice.study
            self.study.show({"": _("All studies")} | studies, study)
            offered = series_of(replace(choice, series=""), self._modalities)
            series = {"": _("All series")} | {uid: _series_text(database, uid) for uid in offered}
            if choice.series in series:
                self.series.show(series, choice.series)
            else:
                self.series.show(missing | series, MISSING)
        else:
            self.patient.show((missing if choice else {"": prompt}) | self._names, None)
            self.study.show({}, None)
            self.series.show({}, None)
        self.study.widget.enabled = self.series.widget.enabled = patient in self._names

    def _list_patients(self, database: Any) -> None:
        file = Path(database.databaseFilename) if database else None
        changed = file and file.is_file() and file.stat().st_mtime_ns
        version = database and (file, changed, database.seriesCount())
        if version == self._version:
            return
        self._version, self._studies = version, {}
        for patient in database.patients() if database else ():
            studies = database.studiesForPatient(patient)
            if usable := [uid for uid in studies if series_of(DicomChoice(uid), self._modalities)]:
                self._studies[patient] = usable
        names = {patient: _patient_text(database, patient) for patient in self._studies}
        self._names = dict(sorted(names.items(), key=lambda pair: pair[1].casefold()))

    def _choose_patient(self, patient: str) -> None:
        studies = self._studies.get(patient)
        self._store(DicomChoice(studies[0], whole_patient=True) if studies else None)

    def _choose_study(self, study: str) -> None:
        if self._choice:
            self._store(DicomChoice(study or self._choice.study, whole_patient=not study))

    def _choose_series(self, series: str) -> None:
        if self._choice:
            self._store(replace(self._choice, series=series))


def _patient_text(database: Any, patient: str) -> str:
    name = " ".join(database.nameForPatient(patient).replace("^", " ").split())
    return f"{name} ({database.fieldForPatient('PatientID', patient)})".lstrip()


def _study_text(database: Any, uid: str) -> str:
    parts = (database.fieldForStudy(field, uid) for field in ("StudyDate", "StudyDescription"))
    return " ".join(filter(None, parts)) or f"…{uid[-8:]}"


def _series_text(database: Any, uid: str) -> str:
    fields = ("Modality", "SeriesNumber", "SeriesDescription")
    return " ".join(
        [*filter(None, (database.fieldForSeries(f, uid) for f in fields)), f"…{uid[-6:]}"]
    )
