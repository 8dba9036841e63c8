"""What the views show of the sample, and what they keep off other images."""

import numpy as np
import pytest
import slicer

from anatomyrt.slicer_support.scene import models, sequences, views, volumes
from Testing.host.checks import RED, pixels_of
from Testing.MotionTracking.actions import (
    BUILD,
    MANAGE,
    TREAT,
    YELLOW,
    centre_lps,
    legend,
    shown_chart,
    true_centre,
)


def test_contours_play_over_the_4dct_centred_on_the_tumour(host, sample):
    assert [s.key for s in sample.steps.values() if s.stage.done] == ["load", "build", "review"]
    review, heights = sample.logic.review, {}
    for percent in (0, 50):
        host.enter("slider_IndexValue", percent // 10)
        tracked = centre_lps(review.results.find("GTV tracked"))
        assert np.linalg.norm(tracked - true_centre(percent)) < 1.5
        picture = host.view("Green")
        assert len(pixels_of(picture, YELLOW)) > 100
        row, column = pixels_of(picture, RED).mean(axis=0) / picture.shape[:2]
        assert (row, column) == pytest.approx((0.5, 0.5), abs=0.06)
        heights[percent] = row
    assert heights[50] < heights[0] - 0.04  # The tumour rises on breathing out.
    host.click("pushButton_VcrPlayPause")
    host.wait_until(lambda: sequences.selected_phase(review.scan.browser) != 50, 60)


def test_each_view_mode_has_its_plots_and_colours(host, sample):
    assert legend(shown_chart(host)) == ["GTV", "Lung_L", "Lung_R", "GTV, no motion"]
    host.click("show_variants")
    assert legend(shown_chart(host))[:3] == ["SurMod", "SurphaMod", "RoiMod"]
    tracked = sample.logic.review.results.find("Lung_L tracked")
    assert tracked.GetDisplayNode().GetActiveScalarName() == "Error (mm)"
    with_errors = host.view("1")
    host.enter("mode", "Hysteresis loop")
    assert shown_chart(host).GetYAxisTitle() == "Superior (mm)"
    host.enter("mode", "Contours and motion")
    superior = shown_chart(host).GetNthPlotSeriesNode(2).GetTableNode()
    true_swing = true_centre(50)[2] - true_centre(0)[2]
    assert np.ptp(slicer.util.arrayFromTableColumn(superior, "y")) == pytest.approx(true_swing, 0.1)
    skin = sample.logic.modelling.results.find("Skin")
    motion = slicer.util.arrayFromModelPointData(skin, "Patch motion (mm)")
    assert 100 < len(np.unique(motion)) <= 154
    assert (host.view("1") != with_errors).any(axis=-1).mean() > 0.1
    host.enter("mode", "CT only")
    assert not len(pixels_of(host.view("Red"), YELLOW))


def test_contours_keep_to_their_own_views_and_colours_can_be_saved(host, sample):
    host.click_row("scores", 0)
    nodes = [node for step in sample.steps.values() for node in step.stage.results.nodes()]
    drawn = [n for n in nodes if n.IsA(models.MODEL) or n.IsA("vtkMRMLMarkupsNode")]
    displays = [n.GetNthDisplayNode(i) for n in drawn for i in range(n.GetNumberOfDisplayNodes())]
    assert len(displays) > 8
    assert not any(each.IsDisplayableInView("vtkMRMLSliceNodePatientAxial") for each in displays)
    assert [n.GetHideFromEditors() for n in nodes if n.IsA("vtkMRMLColorNode")] == [0, 0]


def test_another_volume_never_lies_under_the_contours(host, sample, tmp_path):
    def outline():
        return len(pixels_of(host.view("Red"), YELLOW))

    sample.logic.view.centre(structure="GTV")
    before, in_3d = outline(), host.view("1")
    ct = volumes.volume_of(sample.logic.scan.results.find("CT"))
    other = volumes.set_ct(host.scene.AddNewNodeByClass(volumes.VOLUME, "Other patient"), ct)
    host.show_loaded_volume(other)
    views.centre_slices(true_centre(0))
    assert before > 100 and outline() == 0
    assert (host.view("1") != in_3d).any(axis=-1).mean() > 0.02
    host.application.select_module("SegmentEditor")
    host.save_and_reopen_scene(tmp_path / "covered.mrb")
    views.centre_slices(true_centre(0))
    assert outline() == 0
    host.open("MotionTracking")
    assert outline() == pytest.approx(before, rel=0.2)
    host.show_loaded_volume(host.scene.GetFirstNodeByName("Other patient"))
    sample.refresh()
    host.click("show_again")
    assert outline() == pytest.approx(before, rel=0.2)


def test_every_input_has_a_tooltip_and_every_step_fits_the_screen(host, sample):
    passive = ("QWidget", "QLabel", "ctkCollapsibleButton")
    inputs = {key: w for key, w in sample.widgets.items() if w.className() not in passive}
    assert [key for key, widget in inputs.items() if not widget.toolTip] == []
    for task, count in ((MANAGE, 4), (BUILD, 4), (TREAT, 2)):
        host.enter("task", task)
        steps = [step for step in sample.steps.values() if step.offered and step.key != "view"]
        assert [step.number for step in steps if step.number] == [*range(1, count + 1)]
        for step in steps:
            host.reveal(f"{step.key}_contents")
            host.assert_fits()
