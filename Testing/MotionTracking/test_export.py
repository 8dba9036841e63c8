"""Exporting the sample's model and ITV."""

from pathlib import Path

import numpy as np
import pydicom

from anatomyrt.io.cases import read_case
from anatomyrt.io.model_file import read_model
from anatomyrt.io.tables import read_table
from Testing.host.checks import errors
from Testing.MotionTracking.actions import decisions, true_centre


def named(sample):
    header = pydicom.dcmread(next(Path(sample.state["fourdct_folder"]).glob("phase_00/*.dcm")))
    return f"{header.PatientID}, {sample.logic.scan.result.case_id}"


def test_export_writes_itv_model_and_a_signed_report(host, sample, tmp_path):
    host.click_row("scores", list(decisions(host)).index(("Lung_L", "30%")))
    host.enter("comment", "<script>x</script>")
    host.click("reject")
    host.enter("export_folder", tmp_path / "é x")
    host.enter("reviewer", "A & B")
    assert "Rejected, but still" in host.widget("export_warning").text
    host.can_install = False
    host.run("export")
    assert "wheels" in host.widget("export_status").text
    host.can_install = True
    host.run("export")
    (folder,) = (tmp_path / "é x").iterdir()
    host.click("open_report")
    page = Path(host.browser.opened[0]).read_text(encoding="utf-8")
    assert "A &amp; B" in page and "&lt;script&gt;x" in page and "synthetic" in page
    case_id = sample.logic.scan.result.case_id
    assert case_id.startswith("4dct-") and case_id in folder.name and case_id in page
    assert named(sample) not in page
    itv = read_case(folder / "ITV/RS.dcm", ct=False).structures["ITV_GTV"]
    near_the_ends = np.add([true_centre(0), true_centre(50)], [[0, 0, -12], [0, 0, 12]])
    assert itv.contains(near_the_ends).all()
    assert len(read_table(folder / "ITV/trajectory.csv").numbers("z_mm")) == 10
    assert "GTV" in read_model(folder / "motion.model").structures
    shown = sample.logic.exporting.results.find("ITV and mid-position").GetSegmentation()
    assert shown.GetSegmentIDs() == ("ITV_GTV", "MidP_GTV")
    host.click("accept")
    assert sample.logic.exporting.stale


def test_exports_carry_the_name_when_asked(host, sample, tmp_path):
    host.click("export_itv")
    host.click("show_name")
    host.enter("export_folder", tmp_path)
    host.run("export")
    (report,) = tmp_path.glob("*/report.html")
    assert named(sample) in report.read_text(encoding="utf-8")


def test_a_folder_that_takes_no_export_is_refused_before_the_work(host, sample, tmp_path):
    (tmp_path / "file").write_text("mine")
    host.enter("export_folder", tmp_path / "file")
    host.click("export")
    assert errors(sample) and not sample.busy


def test_a_rejected_tumour_contour_stays_out_of_the_itv(host, sample, tmp_path):
    def reject(structure):
        host.click_row("scores", list(decisions(host)).index((structure, "30%")))
        host.click("reject")

    host.enter("export_folder", tmp_path)
    reject("Lung_L")
    assert host.widget("export").enabled and "Lung_L on 30%" in host.widget("export_warning").text
    reject("GTV")
    host.enter("centre_mm", 0)  # The decision lapses, but the contour is the same.
    host.click("accept_passing")
    assert not host.widget("export").enabled and "GTV on 30%" in host.widget("export_status").text
    assert "GTV on 30%" in host.widget("day_model").text
    host.click("export_itv")
    assert host.widget("export").enabled
