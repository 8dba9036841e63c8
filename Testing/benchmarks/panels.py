"""How quickly MotionTracking updates the scene, rendering aside. The target is 20 a second."""

import tempfile
import time
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np

from anatomyrt.geometry.surface import Surface
from anatomyrt.io.images import write_volume
from anatomyrt.phantoms.thorax import Thorax
from Testing.benchmarks.harness import Timing
from Testing.host.application import Application, provide_imports
from Testing.host.driver import Host

UPDATES, RATE_HZ, FRAME_POINTS = 200, 20, 50_000


@cache
def _application():
    """One for each process, with its home folder."""
    provide_imports()
    home = tempfile.TemporaryDirectory()
    return Application(Path(home.name)), home


def open_host():
    return Host(_application()[0])


def run(large):
    phantom = Thorax.cycle(2)
    fourdct = phantom.fourdct((1, 1, 2.14) if large else 5)
    size = " x ".join(map(str, fourdct.phases[0].ct.grid.shape[::-1]))
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch)
        for phase in fourdct.phases:
            write_volume(home / f"4dct/ct_{phase.percent:02g}.nrrd", phase.ct)
            write_volume(
                home / f"contours/GTV_phase{phase.percent:02g}.nrrd", phase.structures["GTV"].shape
            )
        host = open_host()
        panel = host.open("MotionTracking")
        host.enter("fourdct_folder", home / "4dct")
        pause = longest_pause(host, "load_fourdct")
        host.enter("contours_source", "Folder")
        host.enter("contours_folder", home / "contours")
        host.click("interior")
        pause = max(pause, longest_pause(host, "build_model"), longest_pause(host, "validate"))
        browser = panel.logic.scan.browser
        timings = [
            _timing(f"Playback update, {size}", host, [browser.SelectNextItem] * UPDATES),
            _live(host, phantom),
            Timing(f"Longest pause to load, build and validate, {size}", "panel", pause),
        ]
        host.finish()
    return timings


def longest_pause(host, button):
    """Of the event loop, from the click until the results are in the scene."""
    panel, pauses = host.application.selected.panel, []
    action = host.widget(button).click
    while not pauses or panel.busy:
        start = time.perf_counter()
        action()
        pauses.append(time.perf_counter() - start)
        action = host.settle
        time.sleep(0.02)
    return max(pauses)


def _live(host, phantom):
    from anatomyrt.slicer_support.scene import models
    from Testing.MotionTracking.actions import TREAT, Clock, start_live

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
            time.sleep(0.001)
            host.settle()

    host.enter("task", TREAT)
    host.enter("live_source", "Model node (a camera)")
    host.enter("skin_node", camera)
    with patch("MotionTrackingLib.gui.feeds.clock", clock):
        session = start_live(host)
        timing = _timing(f"Live update, {FRAME_POINTS:,} points", host, frames())
    assert session.tracked == UPDATES, f"Only {session.tracked} frames were tracked."
    return timing


def _timing(feature, host, updates):
    seconds = []
    for update in updates:
        start = time.perf_counter()
        update()
        host.settle()
        seconds.append(time.perf_counter() - start)
    slowest_ms = 1000 * np.percentile(seconds, 99)
    note = f"{1 / np.mean(seconds):.0f} a second; 99th percentile {slowest_ms:.0f} ms"
    return Timing(feature, "panel", float(np.mean(seconds)), note=note)
