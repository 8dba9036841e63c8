"""Choosing a motion strategy for the sample."""

from pathlib import Path

import numpy as np
import pytest

from anatomyrt.errors import InputError
from anatomyrt.io.cases import read_case
from anatomyrt.io.tables import write_table
from anatomyrt.motion.management.strategies import PTV_COLOUR
from anatomyrt.slicer_support.scene import segmentations, volumes
from Testing.host.checks import RED, errors, pixels_of
from Testing.MotionTracking.actions import (
    MANAGE,
    dose_round,
    legend,
    shown_chart,
    true_centre,
)


def test_a_decision_is_made_exported_and_given_its_dose(host, sample, tmp_path):
    def column(title):
        return np.array([float(row[title]) for row in host.rows("strategies_table")])

    def type_in(key, text):
        host.enter(f"strategies_{key}", text)
        host.wait_until(lambda: not logic.strategies.needs_update)

    logic = sample.logic
    host.enter("task", MANAGE)
    assert not host.widget("review_section").visible
    host.enter("check_trace", Path(sample.state["frames"]).parent / "truth/trajectory.csv")
    host.click("check_run")
    host.wait_until(lambda: not sample.busy)
    assert "fewer than 3 whole breaths" in host.widget("check_status").text
    times = np.arange(0, 40, 0.1)
    write_table(
        tmp_path / "a.csv", ["time_s", "mm"], zip(times, np.cos(0.8 * times) ** 4, strict=True)
    )
    host.enter("check_trace", tmp_path / "a.csv")
    host.run("strategies_run")
    assert "Sorting: passed. Regular breathing: passed" in host.widget("check_verdict").text
    host.assert_fits()
    host.enter("mode", "Scan check")
    assert len(pixels_of(host.view("PlotView1"), (0, 115, 204))) > 100
    host.enter("mode", "The chosen strategy")
    ptvs, outline = column("PTV\n(cc)"), pixels_of(host.view("Green"), PTV_COLOUR)
    assert ptvs.argmax() == 0 and len(outline) > 100

    type_in("systematic_mm", "1, 1, four")
    assert not host.rows("strategies_table") and not host.widget("decision_export").enabled
    assert "under “Systematic error (mm)”" in host.widget("strategies_chosen").text
    type_in("systematic_mm", "1, 1, 4")
    assert (column("PTV\n(cc)") > ptvs).all() and not sample.busy
    assert np.ptp(pixels_of(host.view("Green"), PTV_COLOUR)[:, 0]) > np.ptp(outline[:, 0])
    host.click_row("strategies_table", 2)
    type_in("phase_gate", "40-70")
    host.enter("decision_export_folder", tmp_path / "out")
    host.enter("decision_reason", "Spares <lung>")
    host.run("decision_export")
    (folder,) = (tmp_path / "out").iterdir()
    exported = read_case(folder / "RS.dcm", ct=False).structures
    shown = segmentations.structures_of(logic.strategies.results.find("Chosen strategy"))
    assert list(shown) == list(exported) == ["ITVph_GTV", "PTV_ITVph_GTV"]
    for name, contour in exported.items():
        assert shown[name].volume_cc == pytest.approx(contour.volume_cc, rel=0.01)
    assert exported["PTV_ITVph_GTV"].volume_cc == pytest.approx(column("PTV\n(cc)")[2], rel=0.01)
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert "Spares &lt;lung&gt;" in page and "Phase gate 40–70%" in page

    dose = volumes.set_volume(
        host.scene.AddNewNodeByClass(volumes.VOLUME), dose_round(true_centre(50))
    )
    host.enter("dose_source", "Scene")
    host.enter("dose_node", dose)
    host.enter("dose_over", "A gate")
    host.click("dose_export_report")
    host.run("dose_export")
    assert "from 40% to 70%" in host.widget("dose_export_summary").text
    host.save_and_reopen_scene(tmp_path / "decided.mrb")
    static, moving = host.rows("dose_metrics_table")[:2]
    assert float(static["D98%"]) < float(moving["D98%"]) < 60  # The gate holds it nearer exhale.
    assert len(pixels_of(host.view("PlotView1"), RED)) > 100
    host.click_row("dose_metrics_table", 3)
    host.assert_fits()
    chart = shown_chart(host)
    assert legend(chart) == ["GTV", "Lung_L", "Lung_R"] and 60 <= chart.GetXAxisRange()[1] < 63
    lung = logic.modelling.results.find("Lung_L").GetDisplayNode()
    assert chart.GetNthPlotSeriesNode(3).GetColor() == pytest.approx(lung.GetColor(), abs=1e-3)
    assert (
        chart.GetNthPlotSeriesNode(3).GetLineWidth() > chart.GetNthPlotSeriesNode(1).GetLineWidth()
    )
    host.click_row("strategies_table", 1)
    assert logic.strategies.done and logic.decision.stale and not errors(sample)
    logic.reject("GTV", 30)
    with pytest.raises(InputError, match="what you rejected"):
        logic.export_decision()
