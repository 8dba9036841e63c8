"""Track every frame of a recording into a new folder, and export a camera's pose."""

from pathlib import Path
from typing import Any

import numpy as np
from slicer.i18n import tr as _

from anatomyrt.io.recordings.camera import write_camera_transform
from anatomyrt.io.recordings.frames import AXES
from anatomyrt.io.tables import write_table
from anatomyrt.motion.results import TrackResult
from anatomyrt.slicer_support import fingerprints
from anatomyrt.slicer_support.logic.export import ExportStage
from anatomyrt.slicer_support.logic.jobs import Job, scratch_folder
from anatomyrt.slicer_support.logic.settings import required
from anatomyrt.workflows.motion.track import CAMERA_FILE, track
from MotionTrackingLib.logic.day import DayStage
from MotionTrackingLib.logic.export import MotionExport, written_to
from MotionTrackingLib.logic.tracking import SessionRecord, TrackingStage, describe_count


class RecordingStage(ExportStage[MotionExport]):
    key, title, result_type = "recording", _("Export a recording"), MotionExport

    def __init__(self, day: DayStage, live: TrackingStage) -> None:
        super().__init__(day.state)
        self._day, self._live, self._settings = day, live, day.settings

    def inputs(self) -> Any:
        return [self._live.inputs(), self._live.last_session]

    def missing(self) -> str:
        if self._settings.frames:
            return self._day.missing()
        text = _("Choose the folder of frames in {step}.")
        return self._day.missing() or text.format(step=self._live.reference)

    def track(
        self, reference_at: float | None = None, xray: Path | None = None
    ) -> Job[TrackResult]:
        """By default, with the reference and X-rays entered when this recording was last played."""
        yield from self.begin()
        settings, fingerprint, played = self._settings, self.digest(), self._live.last_session
        folder = self.new_folder("Tracked recording", self._day.read_model().case_id)
        frames, notes = required(settings.frames, _("The folder of frames")), []
        if played.frames != fingerprints.of_path(frames):
            if played.xrays or played.reference_s is not None:
                notes.append(_("The last session's reference and X-rays are not of these frames."))
            played = SessionRecord()
        with scratch_folder() as scratch:
            if played.xrays and not xray:
                write_table(xray := scratch / "xrays.csv", ["time_s", *AXES], played.xrays)
            result = yield from self.call(
                track,
                required(self._day.model_path, _("The model")),
                frames,
                folder,
                self._live.tracker_settings,
                transform=settings.camera,
                xray=xray,
                reference_at=played.reference_s if reference_at is None else reference_at,
                report=settings.export_report,
            )
        counts = describe_count(result.tracked, result.frames)
        summary = " ".join([counts, *notes, *result.notes, written_to(folder)])
        report = Path(result.report) if result.report else None
        self.finish(MotionExport(folder, report, summary), fingerprint)
        return result

    def save_camera(self) -> None:
        matrix = required(self._live.last_session.found_camera, _("The camera's pose"))
        path = self.new_folder("Camera", self._day.read_model().case_id) / CAMERA_FILE
        write_camera_transform(path, np.array(matrix))
        self._live.message = written_to(path)
