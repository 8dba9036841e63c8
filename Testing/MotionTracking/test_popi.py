"""The walk on a real 4DCT that comes with no contours."""

from unittest.mock import patch

import numpy as np
import pytest

from anatomyrt.geometry.grid import Volume
from anatomyrt.geometry.structure import Structure
from anatomyrt.io.cases import read_case
from anatomyrt.slicer_support.scene import models, segmentations, volumes
from Testing.host.checks import errors, pixels_of
from Testing.MotionTracking.actions import (
    BUILD,
    MANAGE,
    TREAT,
    YELLOW,
    Clock,
    paint_ball,
    start_live,
)

TUMOUR_ON_PHASE_10 = np.array([-87.0, 80, -10])


def walk(host, folder, output):
    """All three tasks, as far as they go without a camera. Yields each screen's name."""
    panel = host.open("MotionTracking")
    host.enter("fourdct_folder", folder)
    host.run("load_fourdct")
    assert len(host.rows("phases")) == 10
    yield "load"
    host.enter("slider_IndexValue", 1)
    host.run("correct")
    editing = host.application.widgets["SegmentEditor"].editing
    segments = editing["segmentation"].GetSegmentation().GetSegmentIDs()
    assert set(segments) == {"Skin", "Lung_L", "Lung_R"}
    paint_ball(editing, "GTV", TUMOUR_ON_PHASE_10, 12.5)
    host.open("MotionTracking")
    panel.logic.settings.interior = False
    yield from _build(host, output / "model")
    yield from _manage(host, output / "decision")
    yield from _treat(host, panel)


def _build(host, output):
    host.run("build_model")
    tumour = host.rows("motion")[0]
    assert (tumour["Structure"], tumour["Contours"]) == ("GTV", "1 corrected, 9 propagated")
    assert 5 < float(tumour["SI\n(mm)"]) < 15
    yield "contours"
    host.run("validate")
    rows = host.rows("scores")
    assert {(row["Structure"], row["Check"]) for row in rows[:10]} == {("GTV", "not judged")}
    assert all(float(row["Dice"]) > 0.93 for row in rows if row["Structure"] != "GTV")
    host.click_row("scores", 0)
    assert len(pixels_of(host.view("Green"), YELLOW)) > 100
    yield "review"
    review = host.open("MotionTracking").logic.review
    host.click_row("scores", 10)
    lung = review.rows[10]
    outlines = (
        review.results.find(f"{lung.structure} {kind}") for kind in ("tracked", "reference")
    )
    points = np.vstack([models.points_of(node.GetMesh(), np.eye(4)) for node in outlines])
    assert np.linalg.norm(points - lung.worst_spot_mm, axis=1).min() < 5  # A voxel.
    yield "worst lung"
    host.click("accept_passing")
    host.enter("export_folder", output)
    host.run("export")
    assert {"report.html", "RS.dcm", "trajectory.csv"} <= {p.name for p in output.rglob("*")}
    yield "export"


def _manage(host, output):
    host.enter("task", MANAGE)
    host.run("strategies_run")
    itv, *others = (float(row["PTV\n(cc)"]) for row in host.rows("strategies_table"))
    assert len(others) == 3 and itv > max(others)
    host.click_row("strategies_table", 2)
    yield "strategies"
    host.reveal("check_verdict")
    assert "Breathing: not judged" in host.widget("check_verdict").text
    yield "check"
    host.enter("decision_export_folder", output)
    host.click("decision_export_report")
    host.run("decision_export")
    (exported,) = output.glob("*/RS.dcm")
    assert read_case(exported, ct=False).structures["PTV_ITVph_GTV"].volume_cc == pytest.approx(
        others[1], rel=0.02
    )
    yield "decision"


def _treat(host, panel):
    """The 4DCT's own skin stands in for a camera."""
    host.enter("task", TREAT)
    assert "model: not judged" in host.widget("day_model").text
    yield "day"
    model, camera = panel.logic.model(), host.scene.AddNewNodeByClass(models.MODEL, "Camera")
    host.enter("live_source", "Model node (a camera)")
    host.enter("skin_node", camera)
    with patch("MotionTrackingLib.gui.feeds.clock", clock := Clock()):
        session = start_live(host)
        for frame in range(40):
            clock.seconds = 0.25 * frame
            camera.SetAndObservePolyData(models.polydata_of(model.skin.on_phase(frame % 10)))
            host.wait_until(lambda: session.frames > frame)  # noqa: B023
        assert 0 < session.status.duty_cycle < 0.6
        assert np.linalg.norm(session.latest.position_mm - model.track("GTV").centres[9]) < 2
        yield "live"
        host.click("stop")


def test_tumour_drawn_on_one_phase_is_taken_through_every_task(host, real_data, tmp_path):
    for screen in walk(host, real_data / "popi/4dct", tmp_path):
        assert not errors(host.open("MotionTracking")), screen
        host.assert_fits()

    # The same contour as a segmentation in the scene gives the same motion.
    panel = host.open("MotionTracking")
    host.enter("task", BUILD)
    drawn = host.rows("motion")[0]
    grid = volumes.volume_of(panel.logic.scan.results.find("CT")).grid
    ball = Volume(grid, np.linalg.norm(grid.centres() - TUMOUR_ON_PHASE_10, axis=-1) < 12.5)
    node = host.scene.AddNewNodeByClass(segmentations.SEGMENTATION)
    host.enter("slider_IndexValue", 1)
    host.click("uncorrect")
    host.enter("contours_source", "Scene")
    host.enter("contours_node", segmentations.set_structures(node, [Structure("GTV", ball)]))
    host.enter("contours_phase", "10%")
    host.run("build_model")
    assert host.rows("motion")[0] == drawn | {"Contours": "1 drawn, 9 propagated"}
