"""Strategies against closed forms on the phantom, and their export against their report."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pydicom
import pytest
from scipy.spatial import KDTree

from anatomyrt.errors import InputError
from anatomyrt.geometry.grid import Grid, Volume
from anatomyrt.geometry.structure import Structure
from anatomyrt.io.cases import read_case
from anatomyrt.io.dicom.export import write_fourdct_dicom
from anatomyrt.io.model_file import read_model
from anatomyrt.io.strategy_file import read_basis
from anatomyrt.motion.cycle import window_shares
from anatomyrt.motion.fourdct import FourDCT, Phase, frame_id
from anatomyrt.motion.management.basis import make_basis
from anatomyrt.motion.management.breathing import Breaths
from anatomyrt.motion.management.margins import StrategySettings, expanded
from anatomyrt.motion.management.strategies import compare_strategies
from anatomyrt.motion.options import ModelOptions
from anatomyrt.motion.results import AT_TARGET
from anatomyrt.motion.scan import PreparedScan
from anatomyrt.phantoms.thorax import Thorax
from anatomyrt.workflows.motion.build import build
from anatomyrt.workflows.motion.check import TraceOptions
from anatomyrt.workflows.motion.itv import follow_targets, itv
from anatomyrt.workflows.motion.options import FourDCTOptions
from anatomyrt.workflows.motion.strategies import store_basis, strategies
from anatomyrt.workflows.motion.validate import validate

PHANTOM, RADIUS, DEPTH = Thorax(), 15.0, 12.0
TRAVEL = DEPTH * np.hypot(1, 0.2)
GRID = Grid.covering((-180, -140, -140), (180, 130, 140), (6, 6, 4))
ISOTROPIC = {"systematic_mm": 2.0, "delineation_mm": 0.0, "random_mm": 0.0}


def swept_cc(radius, first=0, last=0):
    """Of a ball along the tumour's true path between two phases."""
    path = [PHANTOM.tumour_centre(PHANTOM.time_of(p)) for p in np.linspace(first, last, 40)]
    grid = Grid.covering(np.min(path, axis=0) - radius, np.max(path, axis=0) + radius, 1.1)
    return (KDTree(path).query(grid.centres())[0] < radius).sum() * grid.voxel_mm3 / 1000


@pytest.fixture(scope="module")
def scan():
    """Every phase contoured, with an IGTV that is only the tumour at exhale."""
    phases = []
    for percent in np.arange(8) * 12.5:
        time_s = PHANTOM.time_of(percent)
        drawn = {"GTV": (tumour := PHANTOM.tumour_structure(time_s))}
        drawn |= {"IGTV": replace(tumour, name="IGTV")} if percent == 50 else {}
        phases.append(Phase(percent, PHANTOM.ct(time_s, GRID), drawn))
    return FourDCT(tuple(phases), "HFS", synthetic=True)


@pytest.fixture(scope="module")
def inputs(scan, tmp_path_factory):
    folder = tmp_path_factory.mktemp("strategies")
    write_fourdct_dicom(folder / "4dct", scan)
    return folder / "4dct", FourDCTOptions(vertices=400, cache=folder / "cache")


@pytest.fixture(scope="module")
def examined(inputs):
    dicom, options = inputs
    basis, raw = dicom.parent / "work/basis", dicom.parent / "raw"
    findings = store_basis(dicom, basis, raw, options=options)
    return read_basis(basis), findings


def rows(basis, **settings):
    found = compare_strategies(basis, StrategySettings(**settings)).strategies
    return {row.strategy: row for row in found}


def test_the_margin_is_van_herks():
    # In water, and for small errors, the recipe comes to about 2.5 Σ + 0.7 σ.
    water = StrategySettings(systematic_mm=2, delineation_mm=0, random_mm=3, penumbra_mm=3.2)
    assert water.margin_mm(np.zeros(3)) == pytest.approx([5 + 0.7 * 3] * 3, abs=0.2)
    lung = StrategySettings(
        systematic_mm=(0, 3, 3), delineation_mm=4, random_mm=0, isodose_percent=80
    )
    assert lung.margin_mm(np.array([0, 0, 4.8])) == pytest.approx([10, 12.5, 13.85], abs=0.01)


def test_a_margin_grows_along_the_patients_axes_on_any_grid():
    grid = Grid((1, 1, 1), np.zeros(3), np.array([[0, 0, 0.5], [-0.4, 0, 0], [0, 0.25, 0]]))
    point = Volume(grid, np.ones(grid.shape, bool))
    grown = Structure("", expanded(point, np.array([4.0, 6.0, 9.0]), np.array([1, 1, 3])))
    assert grown.bounds[1] == pytest.approx([4, 6, 9], abs=0.3)
    assert grown.bounds[0] == pytest.approx(-grown.bounds[1])


def test_each_strategy_has_its_closed_form(scan):
    # From the true spheres: an RTSTRUCT's are stacks of slabs, whose rims a margin grows too.
    prepared = PreparedScan.of(scan, ModelOptions(vertices=400))
    basis = make_basis(prepared, follow_targets(prepared), None, None)
    found = rows(basis, **ISOTROPIC, amplitude_gate_percent=25)
    gated = (1 - np.cos(0.4 * np.pi)) / 2  # Of the depth, 20% of a breath from exhale.
    for name, duty, share in (
        ("itv", 1, 1),
        ("phase-gating", 0.4, gated),
        ("amplitude-gating", 1 / 3, 0.25),
    ):
        row = found[name]
        assert row.duty_cycle == pytest.approx(duty, abs=0.01)
        assert row.residual_mm["SI"] == pytest.approx(share * DEPTH, abs=0.2)
        assert list(row.margin_mm.values()) == pytest.approx([5] * 3, abs=0.01)
        assert row.ptv_cc == pytest.approx(
            swept_cc(RADIUS + 5, 50 - 50 * duty, 50 + 50 * duty), rel=0.025
        )
    assert found["phase-gating"].window_percent == [30, 70]
    middle = found["mid-position"]
    assert middle.motion_sd_mm["SI"] == pytest.approx(DEPTH / np.sqrt(8), rel=0.02)
    half_axes = RADIUS + np.array(list(middle.margin_mm.values()))
    assert middle.ptv_cc == pytest.approx(4 / 3 * np.pi * half_axes.prod() / 1000, rel=0.025)
    assert middle.lung_cc == pytest.approx(middle.ptv_cc - swept_cc(RADIUS), rel=0.04)


def test_a_gate_may_wrap_and_end_between_phases(examined):
    row = rows(examined[0], phase_gate=(95, 5))["phase-gating"]
    assert row.duty_cycle == pytest.approx(0.1)
    assert row.internal_cc == pytest.approx(swept_cc(RADIUS, -5, 5), rel=0.04)
    shares = window_shares(np.arange(0.0, 100, 10), (90, 10))
    assert shares == pytest.approx([0.1, 0.05, *[0] * 7, 0.05])


def test_the_trace_sets_duty_cycle_and_motion(examined):
    times = np.arange(0, 200, 0.05)
    scanning = times < 60
    values = np.where(scanning, 1, 1.5) * np.sin(np.pi * times / 4) ** 4

    def with_trace(end_s):
        kept = times < end_s
        breaths = Breaths.of(times[kept], values[kept], True, scanning[kept])
        return rows(replace(examined[0], breaths=breaths), amplitude_gate_percent=25)

    even, deeper = with_trace(60), with_trace(200)
    assert even["amplitude-gating"].duty_cycle == pytest.approx(0.5, abs=0.02)
    assert even["itv"].residual_mm["SI"] == pytest.approx(DEPTH, abs=0.3)
    assert deeper["itv"].residual_mm["SI"] == pytest.approx(1.5 * DEPTH, abs=0.5)
    assert deeper["itv"].margin_mm["SI"] > even["itv"].margin_mm["SI"] + 0.2
    assert deeper["mid-position"].ptv_cc > even["mid-position"].ptv_cc


def test_what_an_igtv_misses_and_how_far_the_diaphragm_moves(examined):
    findings = examined[1]
    (igtv,) = findings.comparisons
    assert igtv.missed_cc == pytest.approx(igtv.itv_cc - swept_cc(RADIUS), abs=0.3)
    assert igtv.missed_by_mm == pytest.approx(TRAVEL, abs=2)
    assert igtv.covered[4] > 0.97 and igtv.covered[0] == pytest.approx(0.42, abs=0.04)
    assert any(note.startswith("IGTV misses") for note in findings.notes)
    exhale, inhale = (PHANTOM.surfaces(PHANTOM.time_of(p))["Lung_R"].vertices for p in (50, 0))
    apex = np.linalg.norm(exhale - (-62, -12, -35), axis=1).argmin()
    assert findings.diaphragm_mm["right"] == pytest.approx((exhale - inhale)[apex, 2], abs=1)


@pytest.mark.parametrize(
    ("choose", "image"), [("itv", "Average CT"), ("phase-gating", "Phase 50%")]
)
def test_the_export_is_what_was_reported(inputs, examined, tmp_path, choose, image):
    dicom, options = inputs
    result = strategies(
        dicom, tmp_path, choose=choose, options=options, report=choose == "itv", reviewer="<Ann>"
    )
    assert result.strategies == compare_strategies(examined[0]).strategies
    (row,) = (row for row in result.strategies if row.strategy == choose)
    ct = tmp_path / "CT" if choose == "itv" else dicom / "phase_50"
    slices = sorted(ct.glob("CT*.dcm"))
    header, written = pydicom.dcmread(slices[0]), pydicom.dcmread(result.rtstruct)
    study = written.ReferencedFrameOfReferenceSequence[0].RTReferencedStudySequence[0]
    assert study.RTReferencedSeriesSequence[0].SeriesInstanceUID == header.SeriesInstanceUID
    assert written.StudyInstanceUID == pydicom.dcmread(dicom / "phase_00/RS.dcm").StudyInstanceUID
    assert result.planned_on == image
    exported = read_case([*slices, Path(result.rtstruct)]).structures
    volumes = {name: structure.volume_cc for name, structure in exported.items()}
    assert volumes == pytest.approx({row.internal: row.internal_cc, row.ptv: row.ptv_cc}, rel=0.002)
    if result.report:
        page = Path(result.report).read_text(encoding="utf-8")
        assert f"{row.ptv_cc:.1f} cc: ITV_GTV grown by" in page and "&lt;Ann&gt;" in page


def test_an_artefact_at_the_target_comes_first(cli, scan, tmp_path):
    phases = list(scan.phases)
    values, slab = phases[4].ct.values.copy(), slice(37, 42)
    values[slab] = phases[0].ct.values[slab]
    phases[4] = replace(phases[4], ct=Volume(GRID, values))
    write_fourdct_dicom(dicom := tmp_path / "4dct", replace(scan, phases=tuple(phases)))
    data = "".join(f"{np.cos(n / 6):.3f},0,{100 * n},0\n" for n in range(300))
    (trace := tmp_path / "a.vxp").write_text(f"Patient_ID=X77\nScale_factor=10\n[Data]\n{data}")
    refusal = cli.error("motion", "check", dicom, "--trace", trace)
    assert "Patient ID is not the 4DCT's" in refusal and "--same-patient" in refusal
    with pytest.raises(InputError, match="Patient ID is not"):
        strategies(dicom, tmp_path / "out", trace=trace, trace_options=TraceOptions(inhale="down"))
    check = cli("motion", "check", dicom, "--trace", trace, "--same-patient")
    assert "confirmed as this patient's" in str(check["notes"])
    assert "X77" not in str(check) + refusal
    assert check["verdict"] == "failed"
    assert {(a["phase"], a["z_mm"]) for a in check["artefacts"]} == {(50, 6), (50, 26)}
    options = FourDCTOptions(vertices=300, cache=tmp_path / "cache")
    built = build(dicom, tmp_path / "a.model", interior=False, options=options)
    frame = pydicom.dcmread(next(dicom.rglob("*.dcm"))).FrameOfReferenceUID
    assert read_model(tmp_path / "a.model").frame_id == frame_id(frame)
    reported = [job(dicom, tmp_path / job.__name__, options=options) for job in (itv, validate)]
    for result in (built, *reported):
        assert result.notes[0].startswith(f"{AT_TARGET} GTV, on phase 50%")
    for result in reported:
        page = Path(result.report).read_text(encoding="utf-8")
        assert page.index(AT_TARGET) < page.index("<table")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("--systematic-mm", "1,2"), "one value or three"),
        (("--random-mm", "-1"), "--random-mm"),
        (("--random-mm", "nan"), "--random-mm"),
        (("--systematic-mm", "30"), "over the limit"),
        (("--phase-gate", "40", "40"), "two different phases"),
        (("--plan-on", "exhale"), "no image exhale"),
        (("--scanned-s", "0", "9"), "no trace"),
    ],
)
def test_bad_settings_are_refused_before_any_reading(cli, tmp_path, words, cause):
    assert cause in cli.error("motion", "strategies", tmp_path, *words, "-o", tmp_path / "out")


def test_an_unknown_strategy_is_refused(tmp_path):
    with pytest.raises(InputError, match="name one of itv, mid-position"):
        strategies(tmp_path, tmp_path / "out", choose="gating")
