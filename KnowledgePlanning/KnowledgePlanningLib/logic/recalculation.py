"""A clinical RT Plan's dose by our engine. It needs no goals."""

from dataclasses import dataclass
from pathlib import Path

from slicer.i18n import tr as _

from anatomyrt.io.images import read_volume
from anatomyrt.io.storage.raw import read_raw_case
from anatomyrt.planning.case import Case
from anatomyrt.planning.names import possible_names, standard_name
from anatomyrt.slicer_support import desktop, fingerprints
from anatomyrt.slicer_support.logic import sources
from anatomyrt.slicer_support.logic.jobs import Job, scratch_folder
from anatomyrt.slicer_support.logic.settings import Stored, required
from anatomyrt.slicer_support.scene.colours import Colour
from anatomyrt.workflows.planning.recalculate import (
    DOSE_FILE,
    GAMMA_FILE,
    RecalculationOptions,
)
from anatomyrt.workflows.planning.viewing import Recalculation, open_recalculation
from KnowledgePlanningLib.logic.settings import DATABASE, typed_values
from KnowledgePlanningLib.logic.settings import PlanningSettings as S
from KnowledgePlanningLib.logic.view import (
    ALL_STRUCTURES,
    GAMMA,
    PLANNED,
    RECALCULATED,
    Layer,
    ShownStage,
)
from KnowledgePlanningLib.scene import case_nodes, charts

CT, CONTOURS, DOSE = "Recalculation CT", "Recalculation contours", "Recalculated dose"
PLANNED_DOSE, SOURCE = "Planning system's dose", "source"
PATIENTS_OWN = (
    S.recalculation_plan,
    S.recalculation_body,
    S.recalculation_fractions,
    S.recalculation_densities,
)


@dataclass(frozen=True)
class SavedRecalculation(Recalculation):
    folder: Path


class RecalculationStage(ShownStage[SavedRecalculation]):
    key, title = "recalculation", _("Recalculate the plan")
    result_type = SavedRecalculation
    _last = Stored[dict[str, str]](dict[str, str], "recalculation.settings")

    @property
    def box(self) -> list[list[float]] | None:
        return self.result.box if self.result else None

    @property
    def palette(self) -> dict[str, Colour]:
        return case_nodes.palette(self.structures())

    def inputs(self) -> object:
        settings = self.settings
        files = [*map(fingerprints.of_path, (settings.recalculation_folder, settings.beam_file))]
        if self._is_from_database:
            files[0] = fingerprints.of_dicom(settings.recalculation_dicom)
        own = [each.read(self.state) for each in (*PATIENTS_OWN, S.output_factor)]
        return [*files, *own, settings.linac_inputs]

    def missing(self) -> str:
        if self._is_from_database:
            return "" if self.settings.recalculation_dicom else _("Choose a patient with a plan.")
        has_folder = self.settings.recalculation_folder
        return "" if has_folder else _("Choose the folder that holds the RT Plan.")

    def structures(self) -> list[str]:
        """The hottest first, and known targets and organs before rings and other names."""
        doses = self.result.result.structures if self.result else {}
        hottest = sorted(doses, key=lambda name: -(doses[name].recalculated["Dmean"] or 0))
        return sorted(hottest, key=lambda name: not (standard_name(name) or possible_names(name)))

    def forget_last_patient(self) -> None:
        """Clear the settings of another patient, unless they have been changed since."""
        last, now = self._last, self._texts()
        if last and last.get(SOURCE) != now[SOURCE]:
            self.settings.clear(*(s for s in PATIENTS_OWN if last[s.key] == now[s.key]))

    def recalculate(self) -> Job[SavedRecalculation]:
        self._last = self._texts()
        yield from self.begin()
        settings, folder, fingerprint = self.settings, self.output_folder, self.digest()
        options = RecalculationOptions(
            plan=settings.recalculation_plan.strip() or None,
            beam=settings.beam_file,
            machine=settings.chosen_machine,
            ct_curve=settings.ct_curve,
            densities=typed_values(settings.recalculation_densities),
            body=settings.recalculation_body.strip() or None,
            fractions=settings.recalculation_fractions or None,
            output_factor=settings.output_factor,
        )
        if self._is_from_database:
            path = yield from sources.from_database(self, settings.recalculation_dicom)
        else:
            path = required(settings.recalculation_folder, _("The folder"))
        report = settings.recalculation_report
        if report:
            desktop.ensure_report_libraries()
        with scratch_folder() as raw:
            found = yield from self.call(open_recalculation, path, folder, raw, options, report)
            case = read_raw_case(raw)
        self.finish(SavedRecalculation(**vars(found), folder=folder), fingerprint)
        self._set_nodes(case)
        return self.current

    def show(self, structure: str) -> None:
        self.view.keep(RECALCULATED, structure=structure)

    def layers(self) -> dict[str, Layer]:
        ct, contours = map(self.results.find, (CT, CONTOURS))
        names = {RECALCULATED: DOSE, PLANNED: PLANNED_DOSE, GAMMA: GAMMA}
        washes = {key: self.results.find(name) for key, name in names.items()}
        return {key: Layer(ct, [contours], wash) for key, wash in washes.items() if wash}

    def curves(self) -> dict[str, charts.Curves]:
        found = self.result
        return {RECALCULATED: found.dvhs, PLANNED: found.planned_dvhs} if found else {}

    @property
    def _is_from_database(self) -> bool:
        return self.settings.recalculation_source == DATABASE

    def _texts(self) -> dict[str, str]:
        source = S.recalculation_dicom if self._is_from_database else S.recalculation_folder
        texts = {each.key: str(each.read(self.state)) for each in PATIENTS_OWN}
        return texts | {SOURCE: str(source.read(self.state))}

    def _set_nodes(self, case: Case) -> None:
        results, found = self.results, self.current
        results.clear()
        case_nodes.set_ct(results, CT, case.ct, found.box)
        case_nodes.set_contours(results, CONTOURS, case.structures, self.palette, is_patient=False)
        top_gy = found.result.max_gy / case_nodes.WASH_TOP
        case_nodes.set_dose(results, DOSE, read_volume(found.folder / DOSE_FILE), top_gy)
        if case.dose and found.result.comparison:
            case_nodes.set_dose(results, PLANNED_DOSE, case.dose, top_gy)
            case_nodes.set_gamma(results, GAMMA, read_volume(found.folder / GAMMA_FILE))
        self.view.compare(RECALCULATED, structure=ALL_STRUCTURES)
        self.view.centre_slices(found.peak_mm, case_nodes.field_round(found.box)[1])
