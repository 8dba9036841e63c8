"""The treatment day on the sample: the model of the day, live tracking and recordings."""

from pathlib import Path

import numpy as np
import pytest
import slicer

from anatomyrt.geometry.surface import Surface
from anatomyrt.io.model_file import read_model
from anatomyrt.io.tables import read_table
from anatomyrt.slicer_support.scene import models
from Testing.host.checks import errors, pixels_of
from Testing.motion import scenes
from Testing.MotionTracking.actions import (
    BUILD,
    PHANTOM,
    TREAT,
    YELLOW,
    Clock,
    centre_lps,
    replay,
    start_live,
)


@pytest.fixture
def clock(host, sample, monkeypatch):
    host.enter("task", TREAT)
    monkeypatch.setattr("MotionTrackingLib.gui.feeds.clock", clock := Clock())
    return clock


def test_live_model_node_is_tracked_gated_and_let_go(host, sample, clock, monkeypatch):
    camera, live = host.scene.AddNewNodeByClass(models.MODEL, "Camera"), sample.steps["live"]
    host.enter("live_source", "Model node (a camera)")
    host.enter("skin_node", camera)
    monkeypatch.setattr("anatomyrt.motion.tracker.Tracker.update", None)  # Only the worker tracks.
    start_live(host)
    assert "Gate closed" in host.widget("gate").text

    def send(seconds, shift=(0, 0, 0)):
        clock.seconds, points = seconds, PHANTOM.camera_frame(seconds, 2000) + shift
        camera.SetAndObservePolyData(models.polydata_of(Surface(points)))

    opened = []
    for frame in range(130):
        send(frame / 10)
        host.wait_until(lambda: live.session.frames > frame)  # noqa: B023
        opened.append("GATE OPEN" in host.widget("gate").text)
    tumour = live.stage.results.find("GTV live")
    assert np.linalg.norm(centre_lps(tumour) - PHANTOM.tumour_centre(12.9)) < 2
    assert not any(opened[:40]) and 5 < sum(opened) < 40
    assert len(pixels_of(host.view("Green"), YELLOW)) > 100
    assert len(pixels_of(host.view("PlotView1"), (26, 178, 51))) > 50

    send(12.95, shift=(0, -40, 0))
    send(13.0)  # Only the newest frame counts.
    host.wait_until(lambda: live.session.frames > 130)
    assert (live.session.frames, live.session.tracked) == (131, 131)
    clock.seconds = 14
    host.wait_until(lambda: "frames late" in host.widget("gate").text, 60)
    assert not len(pixels_of(host.view("Green"), YELLOW))
    send(14.1, shift=(0, -40, 0))
    host.wait_until(lambda: live.session.frames > 131)
    assert host.widget("gate").text.startswith("NOT TRACKING")

    feed = live.session.feed
    host.close_scene()
    send(15)
    assert live.session is None and feed.take() is None
    assert not slicer.util.getNodesByClass("vtkMRMLTableNode")


def test_recording_replays_to_its_end_and_exports(host, sample, clock, tmp_path):
    live = sample.steps["live"]
    replay(host, clock, 120, 10)
    assert host.widget("live_position").text.startswith("Tracked 120 of 120 frames. Duty cycle")
    assert live.stage.results.find("GTV live") is None
    host.enter("recording_export_folder", tmp_path)
    host.run("recording_export")
    (folder,) = tmp_path.iterdir()
    assert read_table(folder / "trajectory.csv").numbers("tracking").sum() == 120


def test_a_reference_and_xrays_are_entered_sent_on_and_exported(host, sample, clock, tmp_path):
    scene = scenes.Scene(pixels=110, rate_hz=5, seconds=18, belly_mm=-3, couch_mm=(0, 0, 6))
    recording = scenes.record(scenes.phantom(), scene)
    host.enter("frames", recording.write(tmp_path))
    host.enter("gate_percent", "soon")
    host.click("start")
    assert "percent" in host.widget("live_status").text
    host.enter("gate_percent", "40%")
    session = start_live(host)
    position, gate = map(host.scene.GetFirstNodeByName, ("TargetPosition", "Gate"))
    assert (position.GetNodeTagName(), gate.GetNodeTagName()) == ("LinearTransform", "Text")
    states = []

    def play(until):
        for frame in range(session.frames, until):
            clock.seconds = frame / 5 + 0.01
            host.wait_until(lambda: session.frames > frame)  # noqa: B023
            states.append(gate.GetText().split()[0])

    play(1)
    assert "capture a reference" in host.widget("live_reference").text
    host.click("capture_reference")
    play(80)
    assert "The frames are in m" in host.widget("live_reference").text
    assert "OPEN" in states[55:] and "OPEN" not in states[:50]
    assert "Duty cycle" in host.widget("live_position").text
    sent = slicer.util.arrayFromTransformMatrix(position)[:3, 3] * [-1, -1, 1]
    assert np.linalg.norm(sent - recording.truth_mm[79]) < 1.5

    host.click("xray_now")
    host.click("add_xray")
    assert "four numbers" in host.widget("live_status").text
    off = recording.truth_mm[79] + [0, 0, 20]
    host.enter("xray", host.widget("xray").text + ", ".join(map(str, off)))
    host.click("add_xray")
    play(83)
    assert host.widget("live_xray").text.startswith("ALARM")
    assert gate.GetText() == "CLOSED 16.400 X-ray disagrees"
    host.assert_fits()
    assert not host.widget("recording_export").enabled and not host.widget("model_file").visible
    host.click("stop")
    assert gate.GetText().endswith("stopped") and gate.GetScene()

    host.enter("recording_export_folder", tmp_path / "exports")
    host.click("save_camera")
    host.run("recording_export")
    assert len(list((tmp_path / "exports").glob("*/camera.txt"))) == 2
    (residuals,) = (tmp_path / "exports").glob("*/xray_residuals.csv")
    assert read_table(residuals).numbers("residual_mm") == pytest.approx([20], abs=1.5)


def test_a_tracker_that_dies_closes_the_gate_and_says_so(host, sample, clock):
    live = sample.steps["live"]
    replay(host, clock, 2, 10)
    exchange = Path(live._exchange.name)
    live._worker._process.kill()
    host.wait_until(lambda: live.error)
    assert "stopped early" in live.error and not host.widget("gate").text
    assert live.stage.results.find("GTV live") is None and not exchange.exists()
    assert host.widget("start").enabled


def test_leaving_the_task_or_changing_the_model_stops_live_tracking(host, sample, clock):
    start_live(host)
    host.enter("task", BUILD)
    assert sample.steps["live"].session is None
    start_live(host)
    sample.logic.settings.vertices = 700
    host.settle()
    assert sample.steps["live"].session is None
    assert not host.widget("start").enabled


def test_model_file_is_never_tracked_over_the_loaded_4dct(host, sample, clock):
    planned = host.application.selected.logic.model()
    host.enter("day", Path(sample.state["fourdct_folder"]) / "phase_50")
    assert "model: passed" in host.widget("day_model").text and not sample.logic.day.complete
    host.run("adapt")
    assert not errors(sample) and sample.logic.day.complete
    assert sample.logic.scan.result.case_id in host.widget("day_model").text
    adapted = read_model(sample.state.path("model_file"))
    middles = [model.track("GTV").reference.centre_of_mass for model in (planned, adapted)]
    assert np.linalg.norm(middles[0] - middles[1]) < 2
    start_live(host)
    layers = host.scene.GetSingletonNode("Red", "vtkMRMLSliceCompositeNode")
    assert layers.GetBackgroundVolumeID() is None  # An adapted model holds no image.
    host.click("stop")
    host.enter("day", Path(sample.state["fourdct_folder"]) / "phase_40")
    assert not host.widget("start").enabled and "adapt again" in host.widget("live_status").text
    host.enter("model_file", sample.logic.modelling.model_path)
    start_live(host)
    assert host.scene.GetNodeByID(layers.GetBackgroundVolumeID()).GetName() == "Model's CT"


def test_a_model_file_alone_is_enough_and_a_wrong_file_says_why(host, sample, clock, tmp_path):
    model, frames = sample.logic.modelling.model_path, sample.logic.settings.frames
    host.close_scene()
    host.enter("task", TREAT)
    assert "Choose a model file" in host.widget("day_model").text
    (tmp_path / "notes.model").write_text("not a model")
    host.enter("model_file", tmp_path / "notes.model")
    assert "notes.model" in host.widget("day_model").text
    host.enter("model_file", model)
    assert "It tracks GTV" in host.widget("day_model").text
    host.enter("frames", frames)
    replay(host, clock, 3, 10)
    assert len(pixels_of(host.view("Green"), YELLOW)) > 100
    host.assert_fits()
