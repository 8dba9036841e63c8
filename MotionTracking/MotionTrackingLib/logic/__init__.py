"""The whole job, with no widget. In Slicer's Python console:

logic = slicer.util.getModuleLogic("MotionTracking")
logic.load("/data/4dct")
logic.build("/data/RS.dcm")
logic.validate()
logic.accept_passing()
logic.export("/data/exports")
logic.track("/data/frames")

Or, after `load`, to manage the motion:

logic.check("/data/RS.dcm", trace="/data/breathing.vxp")
logic.compare(systematic_mm=(1, 1, 1.5))
logic.choose("mid-position")
logic.export_decision("/data/exports", reason="Smallest PTV without gating")
logic.accumulate_dose("/data/RD.dcm")
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from slicer.i18n import tr as _

from anatomyrt.io.model_file import read_model
from anatomyrt.motion.management.accumulation import DoseResult
from anatomyrt.motion.management.results import ScanCheck, Strategy
from anatomyrt.motion.model import MotionModel
from anatomyrt.motion.results import AdaptResult, BuildResult, TrackResult
from anatomyrt.motion.validation.results import JudgedContour, ValidationResult
from anatomyrt.slicer_support import desktop
from anatomyrt.slicer_support.desktop import Node
from anatomyrt.slicer_support.logic.jobs import Job, action
from anatomyrt.slicer_support.logic.module import ModuleLogic, Task
from anatomyrt.slicer_support.scene import sequences
from anatomyrt.slicer_support.scene.dicom import DicomChoice
from anatomyrt.workflows.motion.phantom import thorax_phantom
from MotionTrackingLib.logic.check import CheckStage
from MotionTrackingLib.logic.day import DayStage
from MotionTrackingLib.logic.decision import DecisionStage
from MotionTrackingLib.logic.dose import DoseStage
from MotionTrackingLib.logic.export import MotionExport, MotionExportStage
from MotionTrackingLib.logic.images import ImagesStage, PlanningImages
from MotionTrackingLib.logic.model import ModelStage
from MotionTrackingLib.logic.recording import RecordingStage
from MotionTrackingLib.logic.review import ACCEPTED, REJECTED, ReviewStage
from MotionTrackingLib.logic.scan import LoadedFourDCT, ScanStage
from MotionTrackingLib.logic.settings import (
    BUILD,
    CONTOURS,
    CT_ONLY,
    DOSE,
    LIVE,
    LOOP,
    MANAGE,
    PHASES,
    SCAN_CHECK,
    STRATEGY,
    TRACKING,
    TREAT,
    MotionSettings,
)
from MotionTrackingLib.logic.strategies import StrategyStage
from MotionTrackingLib.logic.tracking import TrackingStage
from MotionTrackingLib.logic.view import MotionView

Source = str | Path | DicomChoice | Node
"""A file or folder, what `scene.dicom.choice_of` finds in the DICOM database, or a node."""
SAMPLE: dict[str, Any] = {"voxel_mm": [3, 3, 3], "seconds": 24, "rate_hz": 20, "frame_points": 3000}
SAMPLE_TRACE, SAMPLE_INHALE = "truth/trajectory.csv", "Down"
"""The tumour's own path stands in for a trace, and it falls on inhaling."""
LAST_SAMPLE_FILE = "truth/tumour_by_phase.csv"
"""Written last: with it there, the sample is whole."""


class MotionTrackingLogic(ModuleLogic):
    """Each method does what a button of the panel does, and returns when that is done.

    An argument changes one of the `settings`, which the panel shows; left out, the setting stays.
    Bad input raises `InputError`.
    """

    def __init__(self, parent: Any = None) -> None:
        super().__init__(parent)
        self.settings = MotionSettings(self.state)
        self.scan = ScanStage(self.settings)
        self.modelling = ModelStage(self.scan)
        self.review = ReviewStage(self.modelling)
        self.exporting = MotionExportStage(self.modelling, self.review)
        self.checking = CheckStage(self.modelling)
        self.strategies = StrategyStage(self.modelling, self.checking)
        self.decision = DecisionStage(self.strategies, self.review)
        self.images = ImagesStage(self.modelling, self.review)
        self.dose = DoseStage(self.modelling, self.review, self.strategies)
        self.day = DayStage(self.modelling)
        self.tracking = TrackingStage(self.scan, self.day)
        self.recording = RecordingStage(self.day, self.tracking)
        building = self.modelling, self.review, self.exporting
        self.view = MotionView(
            *building, self.checking, self.strategies, self.images, self.dose, self.tracking
        )
        self.set_tasks(
            self.view,
            Task(
                MANAGE,
                _("Choose a motion strategy for planning"),
                (self.scan, self.checking, self.strategies, self.decision),
                extras=(self.images, self.dose),
            ),
            Task(BUILD, _("Build and review a tracking model"), (self.scan, *building)),
            Task(
                TREAT,
                _("Track on the treatment day"),
                (self.day, self.tracking),
                extras=(self.recording,),
            ),
        )

    def switch_task(self, task: str = "") -> None:
        """Show the latest results of "manage", "build" or "treat". A live session stops."""
        super().switch_task(task)
        modes = [mode for mode in self.view.modes() if mode not in (LOOP, LIVE)]
        self._show(self.settings.task, modes[-1])

    @action
    def load(
        self, fourdct: Source | None = None, phase_table: Mapping[str, Any] | None = None
    ) -> Job[LoadedFourDCT]:
        """Sort a 4DCT into its phases. Later results are discarded.

        Args:
            fourdct: A folder, a sequence file, a study in the DICOM database, a sequence node, or
                the volume node of one phase.
            phase_table: Corrected phases in percent, by the `series` of `scan.tables.rows`. None
                leaves a series out, and a text such as "50!" confirms a phase that was questioned.
        """
        if fourdct is not None:
            self.scan.choose(fourdct)
        if phase_table is not None:
            self.scan.correct_phases(
                {s: "" if p is None else str(p) for s, p in phase_table.items()}
            )
        loaded = yield from self.scan.load()
        self.view.centre(CT_ONLY)
        return loaded

    @action
    def load_sample(self) -> Job[ValidationResult]:
        """Make a synthetic thorax with a camera recording; load it, build and validate."""
        yield from self._open_sample(BUILD)
        yield from self.build.job()
        return (yield from self.validate.job())

    @action
    def compare_sample(self) -> Job[list[Strategy]]:
        """Make the same thorax; load it, check it and compare the strategies."""
        folder = yield from self._open_sample(MANAGE)
        self.settings.trace, self.settings.inhale = folder / SAMPLE_TRACE, SAMPLE_INHALE
        return (yield from self.compare.job())

    @action
    def track_sample(self) -> Job[None]:
        """Make the same thorax; build and validate its model, ready to replay its recording."""
        yield from self._open_sample(TREAT)
        yield from self.modelling.build()
        yield from self.review.validate()
        self._show(TREAT, CONTOURS, self.modelling.target)

    def _open_sample(self, task: str) -> Job[Path]:
        self.settings.task = task  # Now, or the job's progress could be in a hidden step.
        yield from self.scan.begin(check=False)
        folder, settings = desktop.sample_folder("Synthetic thorax"), self.settings
        if not (folder / LAST_SAMPLE_FILE).exists():
            yield from self.scan.call(thorax_phantom, folder, **SAMPLE)
        settings.clear(MotionSettings.live_source, *MotionSettings.OF_PATIENT)
        settings.frames = folder / "frames"
        yield from self.load.job(folder / "4dct")
        return folder

    @action
    def check(
        self,
        structures: Source | None = None,
        drawn_on: float | None = None,
        trace: str | Path | None = None,
    ) -> Job[ScanCheck]:
        """Look for sorting artefacts, and judge the breathing.

        Args:
            structures: Contours that did not come with the 4DCT: a file, folder or segmentation.
            drawn_on: Their phase in percent, where their files do not say.
            trace: A Varian RPM .vxp, a DICOM respiratory waveform, or a table of time_s and values.
        """
        self._choose_contours(structures, drawn_on, None)
        if trace is not None:
            self.settings.trace = trace
        result = yield from self.checking.check()
        self._show(MANAGE, SCAN_CHECK)
        return result

    @action
    def compare(
        self, targets: str | Sequence[str] | None = None, **settings: Any
    ) -> Job[list[Strategy]]:
        """ITV, mid-position and gating side by side. Only the first call reads the images.

        Args:
            targets: The structures to treat. By default, each GTV and CTV.
            settings: Any fields of `anatomyrt.StrategySettings`, such as `random_mm=2`.
        """
        self._choose_contours(None, None, targets)
        self.strategies.change(settings)
        if not self.strategies.is_ready:
            yield from self.strategies.follow()
        self.strategies.update()
        rows = self.strategies.require_rows()
        self._show(MANAGE, STRATEGY)
        return rows

    def choose(self, strategy: str, target: str = "") -> None:
        """Show "itv", "mid-position", "phase-gating" or "amplitude-gating", the one to export.

        Every target is treated in that way; `target` is the one to look at.
        """
        before = self.strategies.shown_target, self.settings.mode
        self.strategies.choose(strategy, target)
        for row in self.strategies.chosen[:1]:
            self.view.show_beam_on(row)
        if before != (self.strategies.shown_target, STRATEGY):
            self._show(MANAGE, STRATEGY)
        else:
            self.view.redraw()

    @action
    def export_decision(
        self, folder: str | Path | None = None, reason: str | None = None
    ) -> Job[MotionExport]:
        """Write the chosen PTV, its CT and the report to sign into a new folder inside `folder`."""
        if folder is not None:
            self.settings.export_folder = folder
        if reason is not None:
            self.settings.reason = reason
        self.strategies.update()
        exported = yield from self.decision.export()
        self._show(MANAGE, STRATEGY)
        return exported

    @action
    def export_images(self, folder: str | Path | None = None) -> Job[PlanningImages]:
        """Write the average, MIP, mid-position CT and deformations, and add them to the scene."""
        if folder is not None:
            self.settings.export_folder = folder
        exported = yield from self.images.export()
        self.settings.task, self.settings.image = MANAGE, self.settings.contours_on
        self._show(MANAGE, STRATEGY if self.strategies.result else CT_ONLY)
        return exported

    @action
    def accumulate_dose(
        self, dose: Source | None = None, gate: Sequence[float] | None = None
    ) -> Job[DoseResult]:
        """The dose that the moving structures get. The model is built first if need be.

        Args:
            dose: An RT Dose, an image in Gy or a volume node, in the 4DCT's coordinates.
            gate: The phases at which the beam goes on and off. See also `settings.dose_over`.
        """
        self.dose.choose(dose, gate)
        self.strategies.update()  # The gate may be that of the chosen strategy.
        result = yield from self.dose.accumulate()
        self._show(MANAGE, DOSE, self.modelling.target)
        return result

    def _show(self, task: str, mode: str, structure: str = "") -> None:
        self.settings.task = task
        if task != TREAT:
            self.tracking.stop_live()
        self.view.centre(mode, structure)

    def _choose_contours(
        self,
        structures: Source | None,
        drawn_on: float | None,
        targets: str | Sequence[str] | None,
    ) -> None:
        self.modelling.require_needs()
        if structures is not None:
            self.modelling.contours.choose(structures)
        if drawn_on is not None:
            self.modelling.contours.choose_phase(drawn_on)
        if targets is not None:
            self.settings.targets = targets if isinstance(targets, str) else "; ".join(targets)

    @action
    def build(
        self,
        structures: Source | None = None,
        drawn_on: float | None = None,
        targets: str | Sequence[str] | None = None,
    ) -> Job[BuildResult]:
        """Find the skin and lungs, propagate the contours to every phase, and fit the model.

        Args:
            structures: Contours that did not come with the 4DCT: a file, folder or segmentation.
            drawn_on: Their phase in percent, where their files do not say.
            targets: The structures that get an ITV. The gate follows the first.
        """
        self._choose_contours(structures, drawn_on, targets)
        yield from self.modelling.build()
        self._show(BUILD, CONTOURS, self.modelling.target)
        return self.modelling.current.summary

    def model(self) -> MotionModel | None:
        """The model last built in this scene, or None."""
        path = self.modelling.model_path
        return read_model(path) if path else None

    @action
    def edit_contours(self, phase: float) -> Job[Node]:
        """One phase's contours as a segmentation node. The next `build` uses what is changed."""
        node = yield from self.modelling.contours_to_edit(phase)
        sequences.select_phase(self.scan.browser, phase)
        self.settings.image = PHASES
        self.view.show(CT_ONLY)
        return node

    def undo_corrections(self, phase: float) -> None:
        """Go back to the uncorrected contours on one phase."""
        self.modelling.corrections.discard(phase)

    @action
    def validate(self) -> Job[ValidationResult]:
        """Track each phase from its skin alone, with a model built without that phase."""
        result = yield from self.review.validate()
        self._show(BUILD, TRACKING, self.modelling.target)
        return result

    def scores(self) -> list[JudgedContour]:
        """Each structure on each phase, judged by `settings`: targets first, worst first."""
        return list(self.review.rows)

    def accept(self, structure: str, phase: float, comment: str = "") -> None:
        """Accept one contour of the validation. The report lists each decision."""
        self.review.decide(self.review.find(structure, phase), ACCEPTED, comment)

    def reject(self, structure: str, phase: float, comment: str = "") -> None:
        """Reject one contour. No ITV is exported while it would hold a rejected contour."""
        self.review.decide(self.review.find(structure, phase), REJECTED, comment)

    def accept_passing(self) -> None:
        """Accept every contour that is within tolerance and not yet decided."""
        self.review.accept_passing()

    @action
    def export(self, folder: str | Path | None = None) -> Job[MotionExport]:
        """Write the model, the ITV and the report into a new folder inside `folder`."""
        if folder is not None:
            self.settings.export_folder = folder
        exported = yield from self.exporting.export()
        if self.exporting.results.names():
            self._show(BUILD, CONTOURS, self.modelling.target)
        return exported

    @action
    def adapt(
        self, day: str | Path | None = None, structures: str | Path | None = None
    ) -> Job[AdaptResult]:
        """Fit the model to a treatment day's anatomy. Tracking then uses the result.

        Args:
            day: A folder with the day's CT or 4DCT.
            structures: The day's contours, if there are any.
        """
        if day is not None or structures is not None:  # Another day's contours never stay.
            self.settings.day, self.settings.day_contours = day or self.settings.day, structures
        return (yield from self.day.adapt())

    @action
    def track(
        self,
        frames: str | Path | None = None,
        folder: str | Path | None = None,
        reference_at: float | None = None,
        xray: str | Path | None = None,
    ) -> Job[TrackResult]:
        """Track every frame of a recording, and write the trajectory and a report.

        Args:
            frames: A folder of skin surfaces, with times.csv.
            folder: Where to make the new folder: by default, where exports go.
            reference_at: The time in seconds at which imaging showed the target in place.
            xray: A CSV of the target's time_s, x_mm, y_mm and z_mm by X-ray.
        """
        if frames is not None:
            self.settings.frames = frames
        if folder is not None:
            self.settings.export_folder = folder
        return (yield from self.recording.track(reference_at, Path(xray) if xray else None))
