"""The patient, the roles of the structures, and the prescription."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from slicer.i18n import tr as _

from anatomyrt.errors import InputError
from anatomyrt.io.file_table import FileRow
from anatomyrt.io.storage.raw import read_raw_case
from anatomyrt.planning.case import Case
from anatomyrt.slicer_support import fingerprints
from anatomyrt.slicer_support.desktop import Node
from anatomyrt.slicer_support.logic import sources
from anatomyrt.slicer_support.logic.jobs import Job, scratch_folder
from anatomyrt.slicer_support.logic.settings import Stored, required, typed_names
from anatomyrt.slicer_support.result_nodes import ResultNodes, result_nodes
from anatomyrt.slicer_support.scene import views
from anatomyrt.slicer_support.scene.colours import Colour
from anatomyrt.workflows.planning.options import CaseOptions
from anatomyrt.workflows.planning.viewing import (
    LoadedPatient,
    StructureRow,
    open_patient,
)
from KnowledgePlanningLib.logic.library import LibraryStage
from KnowledgePlanningLib.logic.settings import DATABASE, SCENE
from KnowledgePlanningLib.logic.settings import PlanningSettings as S
from KnowledgePlanningLib.logic.view import (
    ALL_STRUCTURES,
    ANATOMY,
    CLINICAL,
    PREDICTED,
    UNCERTAINTY,
    Layer,
    ShownStage,
)
from KnowledgePlanningLib.scene import case_nodes, charts

CT, CONTOURS, DOSE = "Patient CT", "Patient contours", "Clinical dose"


@dataclass(frozen=True)
class PatientTables:
    """What was found in one patient's files or nodes, and the user's corrections to it."""

    source: str
    """The fingerprint of those files or nodes."""
    names: dict[str, str] = field(default_factory=dict)
    doses: dict[str, float] = field(default_factory=dict)
    structures: list[StructureRow] = field(default_factory=list)
    files: list[FileRow] = field(default_factory=list)

    @property
    def prescription_gy(self) -> dict[str, float]:
        """The user's doses, or else those that were read."""
        return self.doses or {r.name: gy for r in self.structures if (gy := r.prescription_gy)}


@dataclass(frozen=True)
class LastLoad:
    source: str
    plan_label: str
    fractions: int


class PatientStage(ShownStage[LoadedPatient]):
    key, title = "patient", _("Load the patient")
    result_type = LoadedPatient
    _tables = Stored[PatientTables](PatientTables, "patient.tables")
    _last = Stored[LastLoad](LastLoad, "patient.settings")

    def __init__(self, library: LibraryStage) -> None:
        super().__init__(library.view)  # Adding plans to the library does not outdate the patient.
        self.library = library

    @property
    def tables(self) -> PatientTables:
        """Those of the chosen patient. Another patient's never apply."""
        tables, source = self._tables, self._source_fingerprint()
        return tables if tables and tables.source == source else PatientTables(source)

    @property
    def palette(self) -> dict[str, Colour]:
        return case_nodes.palette(self.result.names if self.result else [])

    @property
    def box(self) -> list[list[float]] | None:
        return self.result.box if self.result else None

    @property
    def case_options(self) -> CaseOptions:
        """How later workflows read the loaded patient."""
        waived = typed_names(self.settings.not_applicable)
        return replace(self.current.reading, not_applicable=waived)

    def inputs(self) -> object:
        options = vars(self._options())
        chosen = {key: options[key] for key in ("names", "prescription_gy", "fractions", "plan")}
        source = self.library.protocol_file or self.settings.library_file
        return [self._source_fingerprint(), source, chosen]

    def missing(self) -> str:
        if not self.library.done:
            return _("Open the library or goals first.")
        if self._is_from_scene:
            return "" if self._nodes()[0] else _("Choose the patient's contours in the scene.")
        if self._is_from_database:
            return "" if self.settings.patient_dicom else _("Choose a patient with contours.")
        return "" if self.settings.patient_folder else _("Choose the patient's folder.")

    def set_roles(self, names: Mapping[str, str | None]) -> None:
        roles = {name: role or "" for name, role in names.items()}
        self._tables = replace(self.tables, names=self.tables.names | roles)

    def set_prescription(self, doses: Mapping[str, float | None]) -> None:
        """In place of the whole prescription in the files."""
        stated = {name: float(gy) for name, gy in doses.items() if gy is not None}
        self._tables = replace(self.tables, doses=stated)

    def forget_last_patient(self) -> None:
        """Clear the settings that were about another patient, as most are folded out of sight.

        A plan label or number of fractions that has been changed since is meant for this one.
        """
        settings, last, source = self.settings, self._last, self._source_fingerprint()
        if last and last.source != source:
            if last.plan_label == settings.plan_label:
                del settings.plan_label
            if last.fractions == settings.fractions:
                del settings.fractions
            settings.clear(S.not_applicable, S.densities, S.show_name, S.patient_id)
            settings.clear(S.sum_plans, S.sum_gy, S.sum_fractions)

    def load(self) -> Job[LoadedPatient]:
        self._last = LastLoad(self.tables.source, self.settings.plan_label, self.settings.fractions)
        yield from self.begin()
        # Taken now, since the user can change the inputs while the job runs.
        tables, fingerprint, options = self.tables, self.digest(), self._options()
        source = self.library.source
        with scratch_folder() as raw:
            if self._is_from_scene:
                path = yield from self._copy_from_scene()
            elif self._is_from_database:
                path = yield from sources.from_database(self, self.settings.patient_dicom)
            else:
                path = required(self.settings.patient_folder, _("The patient's folder"))
            found = yield from self.call(open_patient, source, path, raw / "read", options)
            self._tables = replace(tables, structures=found.structures, files=found.files)
            if found.problem:
                raise InputError(found.problem.cause, *found.problem.hints)
            case = read_raw_case(raw / "read")
            if fingerprint != self.fingerprint:  # Never show another patient's match or dose.
                for stage in reversed(self.later):
                    if stage.needs:
                        stage.discard()
            self.finish(required(found.patient, _("The patient")), fingerprint)
            self._set_nodes(case)
        return self.current

    def layer(self, wash: Node = None, *outlines: Node) -> Layer:
        """The patient, under a dose or a map."""
        return Layer(self.results.find(CT), [self.results.find(CONTOURS), *outlines], wash)

    def layers(self) -> dict[str, Layer]:
        dose = self.results.find(DOSE)
        layers = {ANATOMY: self.layer()} | ({CLINICAL: self.layer(dose)} if dose else {})
        return layers if self.results.find(CT) else {}

    def predicted_layers(self, results: ResultNodes) -> dict[str, Layer]:
        """Of a stage that has called `case_nodes.set_prediction`."""
        names = {PREDICTED: case_nodes.PREDICTED_DOSE, UNCERTAINTY: case_nodes.UNCERTAINTY}
        return {
            key: self.layer(node) for key, name in names.items() if (node := results.find(name))
        }

    def curves(self) -> dict[str, charts.Curves]:
        return {CLINICAL: self.result.dvhs} if self.result else {}

    def _copy_from_scene(self) -> Job[Path]:
        nodes = self._nodes()
        if any(node in result_nodes(self.state.module_name) for node in nodes):
            raise InputError(_("That is this module's own copy: choose the node it came from."))
        if display := nodes[0].GetDisplayNode():
            views.confine(display)  # Or these contours would lie over each library case too.
        return (yield from sources.case_from_scene(self, *nodes))

    def _set_nodes(self, case: Case) -> None:
        patient = self.current
        self.results.clear()
        case_nodes.set_ct(self.results, CT, case.ct, patient.box)
        case_nodes.set_contours(self.results, CONTOURS, case.structures, self.palette)
        if case.dose:
            case_nodes.set_dose(self.results, DOSE, case.dose, patient.top_gy)
        self.view.compare(CLINICAL if case.dose else ANATOMY, structure=ALL_STRUCTURES)
        self.view.recentre()

    @property
    def _is_from_database(self) -> bool:
        return self.settings.patient_source == DATABASE

    @property
    def _is_from_scene(self) -> bool:
        return self.settings.patient_source == SCENE

    def _nodes(self) -> list[Node]:
        settings = self.settings
        return [settings.patient_segmentation, settings.patient_ct, settings.patient_dose]

    def _source_fingerprint(self) -> str:
        if self._is_from_scene:
            return fingerprints.of_value([fingerprints.of_node(node) for node in self._nodes()])
        if self._is_from_database:
            return fingerprints.of_dicom(self.settings.patient_dicom)
        return fingerprints.of_path(self.settings.patient_folder)

    def _options(self) -> CaseOptions:
        tables = self.tables
        return CaseOptions(
            names=tables.names,
            prescription_gy=tables.doses,
            fractions=self.settings.fractions or None,
            plan=self.settings.plan_label.strip() or None,
        )
