"""A running tracker: its contours in the views, its signal in the plot, and its gate."""

from collections import deque
from pathlib import Path
from typing import Any

import numpy as np

from anatomyrt.motion.estimate import Estimate
from anatomyrt.motion.model import MotionModel
from anatomyrt.motion.tracker import LATE, STARTING
from anatomyrt.slicer_support.result_nodes import ResultNodes
from anatomyrt.slicer_support.scene import colours, models
from anatomyrt.workflows.motion.live import LiveGate, LiveStatus, read_answer, send_frame
from MotionTrackingLib.gui.feeds import NodeFeed, RecordingFeed
from MotionTrackingLib.logic import charts
from MotionTrackingLib.logic.anatomy_nodes import ORGAN_OPACITY, SKIN_COLOUR, TRACKED_COLOUR
from MotionTrackingLib.logic.live_outputs import LiveOutputs
from MotionTrackingLib.logic.tracking import CAMERA

HISTORY_S, REPLOT_S = 20.0, 0.2  # About five breaths; redrawing plots costs more than tracking.
STOPPED = "stopped"


class LiveSession:
    """The panel's side of the workflow `track_live`, which gives the `gate`."""

    def __init__(
        self,
        results: ResultNodes,
        model: MotionModel,
        gate: LiveGate,
        feed: NodeFeed | RecordingFeed,
        exchange: Path,
        outputs: LiveOutputs,
    ) -> None:
        self.target, self.feed = gate.target, feed
        self._results, self._model, self._gate, self._exchange = results, model, gate, exchange
        self.latest = Estimate(-np.inf, STARTING, STARTING)
        self.status = LiveStatus()
        self.frames = self.tracked = 0
        self.reference_s: float | None = None
        self.xrays: list[list[float]] = []
        self._unsent: dict[str, Any] = {}
        self._outputs = outputs
        self._waiting = False
        self._axis = int(np.ptp(model.track(self.target).centres, axis=0).argmax())
        self._history: deque[tuple[float, float, float, bool]] = deque()
        self._plotted_s = -np.inf
        self._nodes = {
            name: results.node(f"{name} live", models.MODEL) for name in model.structures
        }
        for index, name in enumerate(sorted(self._nodes, key=lambda name: name != self.target)):
            node, is_target = self._nodes[name], name == self.target
            colour = TRACKED_COLOUR if is_target else colours.distinct(index)
            models.set_look(node, colour, 1 if is_target else ORGAN_OPACITY, outline=2)
        models.set_look(results.node(CAMERA, models.MODEL), SKIN_COLOUR).SetPointSize(2)
        self._plot()

    @property
    def ended(self) -> bool:
        return self.feed.ended and not self._waiting

    def advance(self) -> None:
        """Send the newest frame. With no answer for too long, take the contours away."""
        self._send()
        if self._is_late(self.latest):
            self._show(self.latest)

    def capture_reference(self) -> None:
        self.reference_s = self._unsent["reference_s"] = self.feed.now()

    def add_xray(self, xray: list[float]) -> None:
        """Its time, x, y and z."""
        self.xrays.append(xray)
        self._unsent.setdefault("xrays", []).append(xray)

    def receive(self, status: LiveStatus) -> None:
        """Show the worker's answer."""
        self.status = status
        estimate, skin = read_answer(self._exchange, self._model)
        self._waiting = False
        self._send()  # First, so that the worker tracks while Slicer draws.
        self.frames += 1
        self.tracked += estimate.tracking
        if skin and (camera := self._results.find(CAMERA)):
            camera.SetAndObservePolyData(models.polydata_of(skin))
        self._show(estimate)

    def close(self) -> None:
        self.feed.close()
        self._outputs.show(Estimate(self.feed.now(), STOPPED, STOPPED))
        for name in (CAMERA, *(f"{name} live" for name in self._nodes)):
            self._results.remove(name)

    def _send(self) -> None:
        if not self._waiting and (frame := self.feed.take()):
            send_frame(self._exchange, *frame, **self._unsent)
            self._waiting, self._unsent = True, {}

    def _is_late(self, estimate: Estimate) -> bool:
        return estimate.tracking and self.feed.now() - estimate.time_s > self._gate.late_s

    def _show(self, estimate: Estimate) -> None:
        if self._is_late(estimate):
            estimate = Estimate(estimate.time_s, LATE, LATE)
        self.latest = estimate
        self._outputs.show(estimate)
        for name, node in self._nodes.items():
            surface = estimate.surfaces.get(name)
            node.SetAndObservePolyData(models.polydata_of(surface) if surface else None)
        offset = uncertainty = np.nan
        if estimate.position_mm is not None and estimate.uncertainty_mm is not None:
            offset = (estimate.position_mm - self._gate.centre_mm)[self._axis]
            uncertainty = estimate.uncertainty_mm
        self._history.append((estimate.time_s, offset, uncertainty, estimate.gate_open))
        while self._history[0][0] < estimate.time_s - HISTORY_S:
            self._history.popleft()
        if estimate.time_s - self._plotted_s >= REPLOT_S:
            self._plotted_s = estimate.time_s
            self._plot()

    def _plot(self) -> None:
        history = np.reshape(self._history, (-1, 4))
        charts.live_signal(self._results, self._gate, self._axis, history, HISTORY_S)
