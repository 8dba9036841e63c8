"""A library's cases: looking at one, removing one, and auditing or replanning them all."""

from dataclasses import dataclass
from pathlib import Path

from slicer.i18n import tr as _

from anatomyrt.slicer_support import desktop
from anatomyrt.slicer_support.logic.jobs import Job
from anatomyrt.slicer_support.logic.settings import Stored, required
from anatomyrt.slicer_support.scene.colours import Colour
from anatomyrt.workflows.planning.audit import audit_library
from anatomyrt.workflows.planning.improve import improve_library
from anatomyrt.workflows.planning.library import (
    matched_case,
    remove_cases,
    stored_curves,
)
from anatomyrt.workflows.planning.review import REPORT_FILE
from anatomyrt.workflows.planning.viewing import box_round
from KnowledgePlanningLib.logic.library import LibraryStage
from KnowledgePlanningLib.logic.view import LIBRARY_CASE, Layer, ShownStage
from KnowledgePlanningLib.scene import case_nodes, charts

CT, DOSE, CONTOURS = "Library case CT", "Library case dose", "Library case contours"


@dataclass(frozen=True)
class ShownCase:
    library: Path
    case: str
    box: list[list[float]]
    names: list[str]
    dvhs: dict[str, list[float]]


class CasesStage(ShownStage[None]):
    key, title = "cases", _("Browse and audit")
    _shown = Stored[ShownCase](ShownCase, "cases.shown")

    def __init__(self, library: LibraryStage) -> None:
        super().__init__(library.view)
        self.library = library

    @property
    def shown(self) -> ShownCase | None:
        """Only while the open library holds it."""
        shown, cases = self._shown, [each.case for each in self.library.cases]
        is_held = shown and shown.case in cases and shown.library == self.library.file
        return shown if is_held else None

    @property
    def box(self) -> list[list[float]] | None:
        return self.shown.box if self.shown else None

    @property
    def palette(self) -> dict[str, Colour]:
        return case_nodes.palette(self.shown.names if self.shown else [])

    def missing(self) -> str:
        return "" if self.library.is_library else _("Open a library first.")

    def remove(self, case: str) -> Job[None]:
        yield from self.begin()
        del self.settings.allow_removal
        yield from self.library.changing(self.call(remove_cases, self.library.file, [case]))
        yield from self.library.reopen()

    def replan(self) -> Job[None]:
        yield from self.begin()
        yield from self.library.changing(self.call(improve_library, self.library.file))
        yield from self.library.reopen()

    def audit(self) -> Job[Path]:
        """Returns the report."""
        yield from self.begin()
        desktop.ensure_report_libraries()
        output = self.work_folder / "audit" / self.library.fingerprint
        yield from self.call(audit_library, self.library.file, output=output)
        self.message = _("The audit is in {folder}").format(folder=output)
        return output / REPORT_FILE

    def select(self, case_id: str) -> None:
        self._set_nodes(case_id)
        self.view.show()

    def update_nodes(self) -> None:
        if not self.shown and (cases := self.library.cases):
            self._set_nodes(cases[0].case)

    def layers(self) -> dict[str, Layer]:
        ct, dose, contours = map(self.results.find, (CT, DOSE, CONTOURS))
        return {LIBRARY_CASE: Layer(ct, [contours], dose, self.shown.case)} if self.shown else {}

    def curves(self) -> dict[str, charts.Curves]:
        return {LIBRARY_CASE: self.shown.dvhs} if self.shown else {}

    def _set_nodes(self, case_id: str) -> None:
        file = self.library.file
        case = matched_case(file, case_id, (0, 0, 0))
        box = box_round([case.structures[name] for name in case.prescription_gy])
        names, top_gy = list(case.structures), max(case.prescription_gy.values())
        case_nodes.set_ct(self.results, CT, case.ct, box)
        case_nodes.set_dose(self.results, DOSE, required(case.dose, _("Its dose")), top_gy)
        case_nodes.set_contours(self.results, CONTOURS, case.structures, case_nodes.palette(names))
        self._shown = ShownCase(file, case_id, box, names, stored_curves(file, case_id))
        self.view.recentre()
