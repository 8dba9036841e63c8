"""Export the images to plan on and the deformations, and add them to the scene."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from slicer.i18n import tr as _

from anatomyrt.io.storage.raw import read_raw
from anatomyrt.motion.management.images import PhaseDeformation
from anatomyrt.slicer_support.logic.export import Exported, ExportStage
from anatomyrt.slicer_support.logic.jobs import Job, scratch_folder
from anatomyrt.slicer_support.scene import transforms, volumes
from anatomyrt.workflows.motion.images import planning_images
from anatomyrt.workflows.motion.viewing import open_series
from MotionTrackingLib.logic.model import ModelStage
from MotionTrackingLib.logic.review import ReviewStage
from MotionTrackingLib.logic.settings import IMAGE_KINDS


@dataclass(frozen=True)
class PlanningImages(Exported):
    deformations: list[PhaseDeformation]
    notes: list[str]


class ImagesStage(ExportStage[PlanningImages]):
    key, title, result_type = "images", _("Planning images and deformations"), PlanningImages

    def __init__(self, model: ModelStage, review: ReviewStage) -> None:
        super().__init__(model.state, model.scan)
        self._model, self._review, self._settings = model, review, model.settings

    def inputs(self) -> Any:
        return [self._model.inputs(), self._settings.contours_on]

    def missing(self) -> str:
        return self._model.missing() or self._review.missing_for_itv() or super().missing()

    def export(self) -> Job[PlanningImages]:
        yield from self.begin()
        settings, fingerprint = self._settings, self.digest()
        folder = self.new_folder("Planning images", self._model.scan.current.case_id)
        fourdct, structures, options = yield from self._model.arguments(self.output_folder)
        made = yield from self.call(
            planning_images,
            fourdct,
            folder,
            structures,
            plan_on=IMAGE_KINDS[settings.contours_on],
            options=options,
            show_name=settings.show_name,
            report=settings.export_report,
        )
        with scratch_folder() as raw:
            yield from self.call(open_series, made.images, raw)
            self.results.clear()
            for name, kind in IMAGE_KINDS.items():
                node = self.results.node(name, volumes.VOLUME)
                volumes.set_ct(node, read_raw(raw / f"{kind}.npz"), volumes.LUNG_WINDOW)
        report = Path(made.report) if made.report else None
        self.finish(PlanningImages(folder, report, made.deformations, made.notes), fingerprint)
        for count, each in enumerate(made.deformations):
            yield from self.pause(count / len(made.deformations), _("Reading the deformations"))
            name = f"Phase {each.phase:g}% to mid-position"
            node = self.results.node(name, transforms.GRID_TRANSFORM, "Deformations")
            transforms.read_into(node, Path(each.transform))
        return self.current
