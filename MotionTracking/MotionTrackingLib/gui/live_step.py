"""Track a camera's model node as it changes, or replay a recording."""

import math
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import qt
from slicer.i18n import tr as _

from anatomyrt.errors import InputError, Problem
from anatomyrt.io.recordings.frames import list_frames
from anatomyrt.motion.tracker import CAPTURE_ADVICE, XRAY_ALARM
from anatomyrt.progress import silent
from anatomyrt.slicer_support import fingerprints
from anatomyrt.slicer_support.gui.form import Form
from anatomyrt.slicer_support.gui.runner import JobRunner
from anatomyrt.slicer_support.logic.jobs import Call
from anatomyrt.slicer_support.logic.settings import required
from anatomyrt.slicer_support.scene import models
from anatomyrt.workflows.motion.live import LiveGate, LiveStatus, track_live
from MotionTrackingLib.gui.feeds import NodeFeed, RecordingFeed
from MotionTrackingLib.gui.live_session import LiveSession
from MotionTrackingLib.gui.motion_step import MotionStep
from MotionTrackingLib.logic.live_outputs import LiveOutputs
from MotionTrackingLib.logic.settings import CAMERA_NODE, RECORDING, TEXTS, MotionSettings
from MotionTrackingLib.logic.tracking import (
    FrameCount,
    SessionRecord,
    TrackingStage,
    describe_count,
)

TICK_MS = 15  # More often than a 60 Hz camera's frames.
DURING_SESSION = ("capture_reference", "xray_now", "add_xray")


class LiveStep(MotionStep[TrackingStage]):
    """A live session needs the application's event loop, so it is the panel that runs it."""

    main_button, free_buttons = "start", ("stop", *DURING_SESSION)
    controls: ClassVar = {
        "target": MotionSettings.live_target,
        "transform": MotionSettings.camera,
    }

    def build(self, form: Form) -> None:
        self.session: LiveSession | None = None
        self._exchange: tempfile.TemporaryDirectory[str] | None = None
        self._worker = JobRunner()  # Its own, so that the other steps stay usable.
        self._timer = qt.QTimer()
        self._timer.connect("timeout()", lambda: self.tick())
        self.stage.stop_live = self.reset
        self._inputs = form.group("live_settings")
        self._add_inputs(self._inputs)
        form.row(
            form.button("start", _("Start"), _("Begin tracking."), self._start),
            form.button("stop", _("Stop"), _("End tracking."), self._stop),
        )
        self._running = form.group("live_controls")
        self._add_session_controls(self._running)
        # Below the buttons, which would otherwise move as these lines come and go.
        self._gate, self._position = form.note("gate"), form.note("live_position")
        self._gate.widget.setFont(_large(self._gate.widget.font))
        self._xray, self._reference = form.note("live_xray"), form.note("live_reference")
        self._more = form.group("live_more")
        self._add_advanced(self._more.folded(_("Advanced"), key="advanced"))

    def _add_inputs(self, form: Form) -> None:
        source = MotionSettings.live_source
        form.choice(source, _("Skin from"), _("Where frames come from."), texts=TEXTS)
        tip = _("Point clouds or meshes, with times.csv. They are played at their own pace.")
        form.when(source, RECORDING).path(MotionSettings.frames, _("Folder"), tip)
        tip = _(
            "A model that a camera keeps updating, as through OpenIGTLink. Its transform counts."
        )
        form.when(source, CAMERA_NODE).node(
            MotionSettings.skin_node, _("Surface"), tip, [models.MODEL]
        )
        tip = _("The position is forecast this far ahead.")
        form.number(MotionSettings.latency_ms, _("Latency"), tip, (0, 1000), "ms")
        tip = _(
            "The gate opens while the tumour is this close to its position at the gate's phase."
        )
        form.number(MotionSettings.gate_radius_mm, _("Gate radius"), tip, (0.5, 30), "mm", 1)
        tip = _("In percent: the gate is centred where the 4DCT has the tumour at this phase.")
        form.text(MotionSettings.gate_percent, _("Gate phase"), tip, _("End-exhale"))

    def _add_session_controls(self, form: Form) -> None:
        tip = _(
            "Press when imaging shows the tumour in its planned place. The next breaths become the "
            "reference and, with no camera transform, set the camera up."
        )
        form.row(form.button("capture_reference", _("Capture reference"), tip, self._capture))
        tip = _("The time on the plot's axis, then the tumour's centre in the 4DCT's coordinates.")
        form.text(MotionSettings.xray, _("X-ray"), tip, _("time (s), x, y, z (LPS mm)"))
        now = _("Press as the X-ray is taken, to fill in its time.")
        add = _("Check it against the estimate.")
        form.row(
            form.button("xray_now", _("X-ray taken now"), now, self._note_xray_time),
            form.button("add_xray", _("Add X-ray"), add, self._add_xray),
        )

    def _add_advanced(self, form: Form) -> None:
        tip = _("A structure or point of the model.")
        form.text(MotionSettings.live_target, _("Gate on"), tip, _("The model's target"))
        tip = _("The gate stays closed while the 95% radius reaches further beyond its window.")
        form.number(MotionSettings.gate_margin_mm, _("Gate margin"), tip, (0.5, 30), "mm", 1)
        tip = _(
            "From the camera into the 4DCT's LPS: a 4 × 4 table, or a transform file. Optional."
        )
        files = [_("Transforms") + " (*.txt *.csv *.tfm *.h5)"]
        form.path(MotionSettings.camera, _("Camera transform"), tip, files)
        tip = _("Export the camera's pose as the last reference found it.")
        form.row(
            form.button(
                "save_camera", _("Save found transform"), tip, self.logic.recording.save_camera
            )
        )

    def blocker(self, button: str) -> str:
        if button == "stop":
            return "" if self._exchange else _("Not running.")
        if button in DURING_SESSION:
            return "" if self.session else _("Not running.")
        if self._exchange:
            return _("Running. Stop to change the settings.")
        if button == "save_camera":
            found = self.stage.last_session.found_camera
            return "" if found else _("Capture a reference with no camera transform first.")
        return self.stage.missing()

    def refresh(self) -> None:
        if self._exchange and self._started_with != self.stage.digest():
            self._stop()
            self.panel.refresh_soon()
        self._inputs.widget.visible = self._more.widget.visible = not self._exchange
        self._running.widget.visible = bool(self._exchange)
        self._show_gate()

    def reset(self) -> None:
        self._timer.stop()
        session, exchange, self.session, self._exchange = self.session, self._exchange, None, None
        self.stage.is_running = False
        self._worker.cancel()
        if session:
            session.close()
        if exchange:
            exchange.cleanup()

    def tick(self, answer: LiveStatus | None = None) -> None:
        if not (session := self.session):
            return
        try:
            if answer:
                session.receive(answer)
            session.advance()
        except Exception as error:
            self._stop()
            self.fail(error)
        if self.session and session.ended:
            self.attempt(self._stop)
        self._show_gate()

    def _start(self) -> None:
        stage, model, open_feed = self.stage, self.logic.day.read_model(), self._feed()
        path, settings = required(self.logic.day.model_path, _("The model")), stage.tracker_settings
        stage.discard()
        chosen = self.logic.settings
        chosen.xray = ""
        frames = chosen.frames if chosen.live_source == RECORDING else None
        self._record = SessionRecord(str(chosen.model_file or ""), fingerprints.of_path(frames))
        self._started_with = stage.digest()
        self._exchange = tempfile.TemporaryDirectory(
            prefix="anatomyrt-", ignore_cleanup_errors=True
        )
        exchange, stage.is_running = Path(self._exchange.name), True

        def begin(gate: LiveGate) -> None:
            try:
                stage.choose_image(model)
                feed, outputs = open_feed(), LiveOutputs(stage.outputs)
                self.session = LiveSession(stage.results, model, gate, feed, exchange, outputs)
            except Exception:
                self.reset()
                raise
            self._timer.start(TICK_MS)
            self.logic.view.show_live(model, gate.centre_mm)

        def received(item: Any) -> None:
            if self.session:
                self.tick(LiveStatus.from_json(item))
            else:
                self.attempt(lambda: begin(LiveGate.from_json(item)))

        def failed(problem: Problem) -> None:
            self._stop()
            self.fail(InputError(problem.cause, *problem.hints))

        call = Call.of(track_live, path, exchange, settings, self.logic.settings.camera)
        self._worker.start(call, silent, failed, failed, received)

    def _feed(self) -> Callable[[], NodeFeed | RecordingFeed]:
        """The source is checked now, and its clock starts when the tracker is ready."""
        settings = self.logic.settings
        if settings.live_source == CAMERA_NODE:
            node = required(settings.skin_node, _("The camera's model"))
            return lambda: NodeFeed(node, lambda: self.tick())
        frames = list_frames(required(settings.frames, _("The folder of frames")))
        return lambda: RecordingFeed(frames)

    def _stop(self) -> None:
        session = self.session
        self.reset()
        if session:
            count = FrameCount(session.frames, session.tracked, session.status.duty_cycle)
            self.stage.finish(count, self._started_with)
            record = replace(
                self._record,
                reference_s=session.reference_s,
                xrays=tuple(session.xrays),
                found_camera=session.status.found_camera,
            )
            self.stage.keep_session(record)

    def _capture(self) -> None:
        required(self.session, _("The session")).capture_reference()

    def _note_xray_time(self) -> None:
        now_s = required(self.session, _("The session")).feed.now()
        self.logic.settings.xray = f"{math.floor(100 * now_s) / 100}, "

    def _add_xray(self) -> None:
        session = required(self.session, _("The session"))
        session.add_xray(self.stage.typed_xray(session.feed.now()))
        self.logic.settings.xray = ""

    def _show_status(self, status: LiveStatus, advice: str) -> None:
        if status.problem:
            self._reference.show(self.worded(status.problem), "bad")
        elif advice == CAPTURE_ADVICE:
            self._reference.show(_("Image the tumour, and capture a reference."), "warn")
        else:
            found = status.reference and f"{status.reference.summary} {status.camera_summary}"
            self._reference.show((found or _("No reference yet.")).strip())
        xray = status.xray
        tint = "bad" if xray and xray.alarm else "" if xray and xray.used else "warn"
        self._xray.show(xray.summary if xray else "", tint)

    def _show_gate(self) -> None:
        if not self.session:
            self._xray.show("")
            self._reference.show("")
            result = self.stage.result
            starting = _("Starting the tracker. Gate closed.")
            self._gate.show(starting if self._exchange else "", "muted")
            counts = describe_count(result.tracked, result.frames) if result else ""
            self._position.show(counts + _duty_text(result.duty_cycle if result else None))
            return
        estimate, status = self.session.latest, self.session.status
        self._show_status(status, estimate.advice)
        position, shift = estimate.position_mm, estimate.couch_shift_mm
        if not estimate.tracking or position is None or shift is None:
            text = _("NOT TRACKING: {reason}. Gate closed.")
            self._gate.show(text.format(reason=estimate.reason), "bad")
            self._position.show(_("No position."))
            return
        gate = (
            _("Tracking. GATE OPEN.")
            if estimate.gate_open
            else _("Tracking. Gate closed: {reason}.")
        )
        tint = {"": "good", XRAY_ALARM: "bad"}.get(estimate.gate_reason, "muted")
        self._gate.show(gate.format(reason=estimate.gate_reason), tint)
        text = _("{name} at LPS ({place}) mm, within {radius:.1f} mm. Couch shift {shift:.1f} mm.")
        text = text.format(
            name=self.session.target,
            place=", ".join(f"{mm:z.1f}" for mm in position),
            radius=estimate.uncertainty_mm,
            shift=np.linalg.norm(shift),
        )
        self._position.show(text + _duty_text(status.duty_cycle))


def _large(font: Any) -> Any:
    """For the gate, which is read from across the room."""
    font.setPointSizeF(1.3 * font.pointSizeF())
    font.setBold(True)
    return font


def _duty_text(duty_cycle: float | None) -> str:
    return "" if duty_cycle is None else " " + _("Duty cycle {share:.0%}.").format(share=duty_cycle)
