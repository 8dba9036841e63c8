"""MotionTracking's buttons, and how quickly it updates the scene. The target is 20 a second."""

import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
from PySide6.QtCore import QEventLoop
from PySide6.QtWidgets import QApplication

from anatomyrt.geometry.surface import Surface
from anatomyrt.io.images import write_volume
from anatomyrt.phantoms.thorax import Thorax
from anatomyrt.workflows.motion.phantom import thorax_phantom
from Testing.benchmarks.buttons import ButtonTimer, worker_seconds
from Testing.benchmarks.harness import Timing

UPDATES, RATE_HZ, FRAME_POINTS, CYCLE = 200, 20, 50_000, 2


def run(large):
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch)
        made = thorax_phantom(home / "thorax", CYCLE, (1, 1, 2.14) if large else (5, 5, 5))
        timer = ButtonTimer("MotionTracking", " x ".join(map(str, made.size)))
        timer.panel.logic.settings.export_folder = home / "exports"
        timer.host.enter("fourdct_folder", made.fourdct)
        timer.press("load_fourdct")
        _build(timer)
        _manage(timer, home)
        _treat(timer, made)
        return timer.finish()


def _build(timer):
    timer.press("build_model")
    updates = [timer.panel.logic.scan.browser.SelectNextItem] * UPDATES
    _time_updates(timer, f"Playback update, {timer.size}", updates)
    timer.select("motion", 1)
    timer.press("validate")
    timer.select("scores", 0)
    timer.press("accept_passing", "reject")
    timer.select("scores", 0)
    timer.press("accept", "export", "correct")
    timer.host.open("MotionTracking")


def _manage(timer, home):
    from Testing.MotionTracking.actions import MANAGE, dose_round, true_centre

    timer.choose("task", MANAGE)
    timer.press("check_run", "strategies_run")
    timer.select("strategies_table", 1)
    timer.press("decision_export", "images_export")
    write_volume(home / "dose.nrrd", dose_round(true_centre(25)))
    timer.host.enter("dose_file", home / "dose.nrrd")
    timer.press("dose_export")


def _treat(timer, made):
    from Testing.MotionTracking.actions import TREAT

    host = timer.host
    timer.choose("task", TREAT)
    host.enter("frames", made.frames)
    timer.press("recording_export")
    _live(timer, Thorax.cycle(CYCLE))
    host.enter("day", made.fourdct)
    timer.press("adapt")


def _live(timer, phantom):
    """The worker's time is known only once it has stopped, and includes its start."""
    from anatomyrt.slicer_support.scene import models
    from Testing.MotionTracking.actions import Clock, start_live

    host = timer.host
    camera, clock = host.scene.AddNewNodeByClass(models.MODEL), Clock()

    def frames():
        for seconds in np.arange(UPDATES) / RATE_HZ:
            mesh = models.polydata_of(Surface(phantom.camera_frame(seconds, FRAME_POINTS)))
            clock.seconds = seconds
            yield lambda mesh=mesh: track(mesh)

    def track(mesh):
        answered = session.frames
        camera.SetAndObservePolyData(mesh)
        while session.frames == answered:
            QApplication.processEvents(QEventLoop.WaitForMoreEvents)

    host.enter("live_source", "Model node (a camera)")
    host.enter("skin_node", camera)
    with patch("MotionTrackingLib.gui.feeds.clock", clock):
        session, before = start_live(host), worker_seconds()
        _time_updates(timer, f"Live update, {FRAME_POINTS:,} points", frames())
        timer.press("capture_reference", "xray_now")
        host.click("stop")
    assert session.tracked == UPDATES, f"Only {session.tracked} frames were tracked."
    timer.timings.append(Timing("Its worker", "panel", (worker_seconds() - before) / UPDATES))


def _time_updates(timer, feature, updates):
    seconds = []
    for update in updates:
        start = time.process_time()
        update()
        timer.host.settle()
        seconds.append(time.process_time() - start)
    note = f"99th percentile {1000 * np.percentile(seconds, 99):.0f} ms"
    timer.timings.append(Timing(feature, "panel", float(np.mean(seconds)), note=note))
