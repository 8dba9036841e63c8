"""A live session's settings, and what the last one left. The panel runs the session itself."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from slicer.i18n import tr as _

from anatomyrt.errors import InputError
from anatomyrt.io.tables import plain_number
from anatomyrt.motion.estimate import TrackerSettings
from anatomyrt.motion.model import MotionModel
from anatomyrt.slicer_support import fingerprints
from anatomyrt.slicer_support.logic.settings import Stored, typed_numbers
from anatomyrt.slicer_support.logic.stage import Stage
from anatomyrt.slicer_support.result_nodes import ResultNodes
from anatomyrt.slicer_support.scene import sequences, volumes
from MotionTrackingLib.logic.day import DayStage
from MotionTrackingLib.logic.scan import ScanStage
from MotionTrackingLib.logic.settings import RECORDING, MotionSettings

MODEL_CT, CAMERA = "Model's CT", "Camera surface"


@dataclass(frozen=True)
class FrameCount:
    """Of the last live session."""

    frames: int
    tracked: int
    duty_cycle: float | None = None


@dataclass(frozen=True)
class SessionRecord:
    """What the user entered in the last live session, and what it found."""

    model_file: str = ""
    """The setting at the time. The X-rays and the camera's pose are in that model's coordinates."""
    frames: str = ""
    """The fingerprint of the recording, if it was one."""
    reference_s: float | None = None
    xrays: tuple[list[float], ...] = ()
    """Each one's time, x, y and z."""
    found_camera: list[list[float]] | None = None


class TrackingStage(Stage[FrameCount]):
    key, title, result_type = "live", _("Track live"), FrameCount
    shows_own_ct = Stored[bool](bool, "live.own_ct")
    """A model file need not be of the 4DCT that is loaded."""
    _session = Stored[SessionRecord](SessionRecord, "live.session")

    def __init__(self, scan: ScanStage, day: DayStage) -> None:
        super().__init__(scan.state)
        self._scan, self._day, self._settings = scan, day, scan.settings
        self.is_running = False
        self.stop_live: Callable[[], None] = lambda: None
        """Both are set by the panel, which runs live sessions."""
        self.outputs = ResultNodes(self.state, "live_output", "Live output")
        """Apart from the results, so that a connector keeps its nodes from session to session."""

    @property
    def last_session(self) -> SessionRecord:
        """Empty if there was none, or if it was with another model file."""
        record, file = self._session, str(self._settings.model_file or "")
        return record if record and record.model_file == file else SessionRecord()

    def keep_session(self, record: SessionRecord) -> None:
        self._session = record

    @property
    def tracker_settings(self) -> TrackerSettings:
        settings = self._settings
        return TrackerSettings(
            target=settings.live_target.strip() or None,
            latency_s=settings.latency_ms / 1000,
            gate_radius_mm=settings.gate_radius_mm,
            gate_percent=self._gate_percent(),
            gate_margin_mm=settings.gate_margin_mm,
        )

    def inputs(self) -> Any:
        settings = self._settings
        files = map(fingerprints.of_path, (self._day.model_path, settings.camera))
        options: dict[str, Any] = {
            "target": settings.live_target.strip() or None,
            "latency_ms": settings.latency_ms,
            "gate_radius_mm": settings.gate_radius_mm,
            "transform": settings.camera,
        }
        if settings.changed(MotionSettings.gate_percent, MotionSettings.gate_margin_mm):
            options |= {"gate": [settings.gate_percent, settings.gate_margin_mm]}
        return [*files, options, settings.live_source, self.state[MotionSettings.frames.key]]

    def missing(self) -> str:
        settings = self._settings
        if missing := self._day.missing():
            return missing
        if settings.live_source == RECORDING:
            return "" if settings.frames else _("Choose the folder of frames.")
        return "" if settings.skin_node else _("Choose the camera's model.")

    def typed_xray(self, now_s: float) -> list[float]:
        """The time, x, y and z in the setting `xray`."""
        numbers = typed_numbers(MotionSettings.xray, self.state) or ()
        if len(numbers) != 4 or not all(map(math.isfinite, numbers)):
            raise InputError(
                _("An X-ray is four numbers: its time in seconds, then x, y and z in LPS mm.")
            )
        if numbers[0] > now_s:
            text = _("The X-ray's time is still to come: it is now {time:.1f} s.")
            raise InputError(text.format(time=now_s))
        return list(numbers)

    def discard(self) -> None:
        self.stop_live()
        del self._session
        super().discard()

    def choose_image(self, model: MotionModel) -> None:
        """The CT to track over: the 4DCT at end-exhale, or a model file's own."""
        self.shows_own_ct = bool(self._settings.model_file)
        if not self.shows_own_ct:
            sequences.select_phase(self._scan.browser, model.percents[model.exhale])
        elif model.ct:
            node = self.results.node(MODEL_CT, volumes.VOLUME)
            volumes.set_ct(node, model.ct, volumes.LUNG_WINDOW)

    def _gate_percent(self) -> float | None:
        text = str(self._settings.gate_percent).strip().removesuffix("%").strip()
        percent = plain_number(text)
        if text and percent is None:
            raise InputError(
                _("Give the gate's phase in percent, or leave it empty for end-exhale.")
            )
        return percent


def describe_count(tracked: int, frames: int) -> str:
    return _("Tracked {tracked} of {frames} frames.").format(tracked=tracked, frames=frames)
