"""The automatic plan."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from slicer.i18n import tr as _

from anatomyrt.dose.optimisation.arcs import typed_arcs
from anatomyrt.errors import InputError
from anatomyrt.io.cases import read_case
from anatomyrt.io.dicom.export import STRUCTURES_FILE
from anatomyrt.io.images import read_volume
from anatomyrt.planning.autoplan.result import PlanResult
from anatomyrt.planning.verdicts import FAILED, NOT_JUDGED, PASSED
from anatomyrt.slicer_support import fingerprints
from anatomyrt.slicer_support.logic.jobs import Job, scratch_folder
from anatomyrt.workflows.planning.auto import (
    DICOM_FOLDER,
    DOSE_FILE,
    PlanOptions,
    PlanOutputs,
    plan_case,
)
from anatomyrt.workflows.planning.options import CaseOptions
from KnowledgePlanningLib.logic.matches import MatchStage
from KnowledgePlanningLib.logic.settings import VMAT, typed_values
from KnowledgePlanningLib.logic.view import AUTOMATIC, CLINICAL, Layer, ShownStage
from KnowledgePlanningLib.scene import case_nodes, charts

DOSE, HELPER = "Automatic dose", "Ring or derived structure"
FORMER_ISODOSES = 107, 95, 80, 50  # In per cent, for a plan of version 0.1, which lists none.


class SavedPlan(PlanResult):
    folder: Path
    lists_unjudged_goals: bool = True
    """False for a plan of version 0.1, which left out the goals that it could not judge."""


class PlanStage(ShownStage[SavedPlan]):
    key, title = "plan", _("Make a plan")
    result_type = SavedPlan
    progress_file: Path | None = None
    """While the optimiser runs, where it writes each round's DVHs."""
    _round = 0

    def __init__(self, matches: MatchStage) -> None:
        super().__init__(matches.view, matches)
        self.library, self.patient, self.matches = matches.library, matches.patient, matches

    @property
    def isodoses_gy(self) -> dict[str, float]:
        if not ((plan := self.result) and (patient := self.patient.result)):
            return {}
        return plan.isodoses_gy or {f"{p}%": p / 100 * patient.top_gy for p in FORMER_ISODOSES}

    def inputs(self) -> object:
        settings = self.settings
        beam, densities = fingerprints.of_path(settings.beam_file), settings.densities.strip()
        chosen = [self.matches.decisions, beam, settings.segments, settings.spare_organs]
        arcs = {"arcs": typed_arcs(settings.arcs)} if settings.technique == VMAT else {}
        return [
            *chosen,
            *self.matches.basis,
            *filter(None, [densities, settings.linac_inputs | arcs]),
        ]

    def upgrade(self, stored: Any) -> Any:
        if "hard_limits" in stored:
            return stored
        verdicts = {True: PASSED, False: FAILED}
        goals = [
            goal
            | {"verdict": verdicts.get(goal["passed"], NOT_JUDGED), "reason": ""}
            | {"clinical_verdict": verdicts.get(goal["clinical_passed"]), "uncovered_cc": None}
            for goal in stored["goals"]
        ]
        return stored | {
            **{key: [] for key in ("findings", "warnings", "assumed", "not_applicable")},
            "goals": goals,
            "hard_limits": NOT_JUDGED if stored["hard_limits_met"] else FAILED,
            "patient": stored["case"],
            "lists_unjudged_goals": False,
        }

    def optimise(self) -> Job[SavedPlan]:
        yield from self.begin()
        settings, patient = self.settings, self.patient.current
        folder, fingerprint = self.output_folder, self.digest()
        options = PlanOptions(
            beam=settings.beam_file,
            segments=settings.segments,
            spare_organs=settings.spare_organs,
            densities=typed_values(settings.densities),
            ct_curve=settings.ct_curve,
            technique=settings.technique.lower(),
            machine=settings.chosen_machine,
            arcs=typed_arcs(settings.arcs) if settings.technique == VMAT else None,
        )
        with scratch_folder() as scratch:
            self.progress_file, self._round = scratch / "optimising.json", 0
            try:
                result = yield from self.call(
                    plan_case,
                    self.library.source,
                    patient.path,
                    folder,
                    self.matches.save_reviewed(),
                    options=options,
                    case_options=CaseOptions(plan=patient.reading.plan),
                    outputs=PlanOutputs(report=False, live=self.progress_file),
                )
            finally:
                self.progress_file = None
        self.finish(SavedPlan(**vars(result), folder=folder), fingerprint)
        self.results.clear()
        case_nodes.set_dose(self.results, DOSE, read_volume(folder / DOSE_FILE), patient.top_gy)
        self.view.compare(AUTOMATIC)
        return self.current

    def show(self, structure: str | None = None) -> None:
        self.view.keep(AUTOMATIC, structure=structure)

    def show_hot_spot(self, number: int) -> None:
        """One of the plan's `hot_spots`."""
        self.show()
        self.view.mark(self.current.hot_spots[number].position_mm)

    def show_structure(self, name: str) -> None:
        """Outline one of the plan's `made_structures`, as it is exported."""
        file = self.current.folder / DICOM_FOLDER / STRUCTURES_FILE
        structure = read_case(file, ct=False, dose=False).structures.get(name)
        if not (structure and structure.volume_cc):
            message = _("{name} is empty in this plan's structure set: choose another.")
            raise InputError(message.format(name=name))
        colours = {name: case_nodes.MARKER}
        case_nodes.set_contours(self.results, HELPER, {name: structure}, colours)
        self.show()

    def show_latest_round(self) -> None:
        if not (self.progress_file and self.view.is_open):
            return
        with suppress(OSError):  # Not written yet, or being replaced.
            latest = json.loads(self.progress_file.read_bytes())
            if latest["round"] != self._round:
                self._round = latest["round"]
                self.view.plot((_("Round {number}").format(number=self._round), latest["dvhs"]))

    def layers(self) -> dict[str, Layer]:
        dose, helper = map(self.results.find, (DOSE, HELPER))
        return {AUTOMATIC: self.patient.layer(dose, helper)} if dose else {}

    def curves(self) -> dict[str, charts.Curves]:
        if not (plan := self.result):
            return {}
        return {AUTOMATIC: plan.dvhs} | ({CLINICAL: c} if (c := plan.clinical_dvhs) else {})
