"""Write the ITV, the model and the report into a new folder."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from slicer.i18n import tr as _

from anatomyrt.io.cases import read_case
from anatomyrt.io.storage.outputs import RECEIPTS, claim_folder
from anatomyrt.slicer_support.logic.export import Exported, ExportStage
from anatomyrt.slicer_support.logic.jobs import Job, scratch_folder
from anatomyrt.slicer_support.logic.settings import Stored
from anatomyrt.slicer_support.scene import segmentations
from anatomyrt.workflows.motion.itv import itv
from anatomyrt.workflows.motion.review import write_review_report
from anatomyrt.workflows.motion.viewing import label_patient
from MotionTrackingLib.logic.model import ModelStage
from MotionTrackingLib.logic.review import ReviewStage

ITV = "ITV and mid-position"


@dataclass(frozen=True)
class MotionExport(Exported):
    summary: str


class MotionExportStage(ExportStage[MotionExport]):
    result_type = MotionExport
    _model_fingerprint = Stored[str](str, "export.model")

    def __init__(self, model: ModelStage, review: ReviewStage) -> None:
        super().__init__(model.state, model)
        self._model, self._review, self._settings = model, review, model.settings

    @property
    def is_of_this_model(self) -> bool:
        return self._model_fingerprint == self._model.fingerprint

    def inputs(self) -> Any:
        review = self._review
        return [review.fingerprint, review.tolerances, review.standing(), self._settings.reviewer]

    def missing(self) -> str:
        if missing := super().missing():
            return missing
        if self._settings.export_report and not self._review.done:
            return _("Validate first, or untick Report.")
        if not self._settings.export_itv:
            return ""
        if not (self._model.result and self._model.result.summary.targets):
            return _("An ITV needs a GTV or CTV: give or name one and rebuild, or untick ITV.")
        rejected = self._review.missing_for_itv()
        return rejected and f"{rejected} " + _("Or untick ITV.")

    def export(self) -> Job[MotionExport]:
        """The files are gathered in a scratch folder, so that a cancelled export leaves none."""
        yield from self.begin()
        built, review, settings = self._model.current, self._review, self._settings
        fingerprint, model_fingerprint = self.digest(), self._model.fingerprint
        with_report, show_name = settings.export_report, settings.show_name
        reviewed = settings.reviewer, review.standing(), review.tolerances
        case_id, lines, contours = built.summary.case_id or "", [], {}
        claim = claim_folder(self.new_folder("Motion model", case_id), "motion model export", ())
        with scratch_folder() as staged:
            if settings.export_itv:
                made = yield from self.call(
                    itv,
                    built.fourdct,
                    staged / "ITV",
                    built.structures,
                    report=with_report,
                    show_name=show_name,
                    options=built.options,
                )
                contours = read_case(made.rtstruct, ct=False).structures
                lines = [f"{each.itv}: {each.itv_cc:.1f} cc." for each in made.structures.values()]
                lines.append(_("The ITV is orange, and the mid-position contour blue."))
                yield from self._model.scan.add_new_images(self, staged / "ITV")
            if with_report:
                patient, table = "", self._model.scan.current.phase_table
                if show_name or not case_id:
                    patient = yield from self.call(
                        label_patient, built.fourdct, table, case_id, show_name
                    )
                scores, page = Path(review.current.folder), staged / "report.html"
                yield from self.call(write_review_report, scores, *reviewed, page, patient=patient)
            shutil.copy(built.summary.model, staged)
            with claim.write() as scratch:
                receipts = shutil.ignore_patterns(RECEIPTS)
                shutil.copytree(staged, scratch, ignore=receipts, dirs_exist_ok=True)
        report = claim.folder / "report.html" if with_report else None
        summary = " ".join([*lines, written_to(claim.folder)])
        self.finish(MotionExport(claim.folder, report, summary), fingerprint)
        self._model_fingerprint = model_fingerprint
        self.results.clear()
        if contours:
            node = self.results.node(ITV, segmentations.SEGMENTATION)
            segmentations.set_look(segmentations.set_structures(node, contours.values()))
        return self.current


def written_to(path: Path) -> str:
    return _("Written to {path}").format(path=path)
