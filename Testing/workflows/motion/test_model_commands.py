import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pydicom
import pytest

from anatomyrt.errors import InputError
from anatomyrt.geometry.distances import distances_to, surface_distances
from anatomyrt.geometry.grid import Volume
from anatomyrt.io.cases import read_case
from anatomyrt.io.dicom.export import write_fourdct_dicom
from anatomyrt.io.fourdct.points import read_points, write_points
from anatomyrt.io.images import read_structures, write_segmentation, write_volume
from anatomyrt.io.model_file import read_model
from anatomyrt.io.tables import read_table, write_table
from anatomyrt.io.validation_folder import read_record
from anatomyrt.motion.fourdct import FourDCT
from anatomyrt.motion.scan import PreparedScan
from anatomyrt.motion.tracker import Tracker
from anatomyrt.motion.validation.leave_one_out import leave_one_out
from anatomyrt.motion.validation.scoring import point_errors
from anatomyrt.motion.validation.unedited import without_unedited
from anatomyrt.motion.validation.verdicts import judge_rows, summarise
from anatomyrt.workflows.motion.inputs import read_inputs
from anatomyrt.workflows.motion.itv import itv
from anatomyrt.workflows.motion.options import FourDCTOptions
from anatomyrt.workflows.motion.review import load_surfaces, write_review_report
from Testing.motion import small_scan
from Testing.motion.small_scan import SOURCE, VERTICES

PERCENTS = [0, 20, 40, 60, 80]


def judge(folder, changes=None):
    record = read_record(Path(folder))
    return judge_rows(record.rows, record.tolerances | (changes or {}))


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("motion")


@pytest.fixture(scope="module")
def inputs(home):
    folder, tumour = small_scan.write_folder(home)
    return folder, "--structures", tumour, "--vertices", VERTICES, "--cache", home / "cache"


@pytest.fixture(scope="module")
def built(cli, home, inputs):
    return cli("motion", "build", *inputs, "-o", home / "planning.model")


@pytest.fixture(scope="module")
def validated(cli, home, inputs):
    rows = [(p, str(n), x) for p in PERCENTS for n, x in enumerate(small_scan.true_points(p))]
    write_points(home / "truth.csv", rows)
    write_points(home / "given.csv", [row for row in rows if row[0] == SOURCE])
    points = "--points", home / "given.csv", "--true-points", home / "truth.csv"
    return cli("motion", "validate", *inputs, *points, "-o", home / "validation")


def test_build_reports_the_motion_that_it_stores(built, home):
    assert built["target"] == "GTV"
    excursion = list(built["structures"]["GTV"]["excursion_mm"].values())
    assert excursion == pytest.approx(np.ptp(small_scan.true_centres(), axis=0), abs=0.5)
    stored = read_model(home / "planning.model").structures["GTV"].centres
    assert stored == pytest.approx(np.array(built["structures"]["GTV"]["centres_mm"]), abs=1e-4)


def test_a_corrected_lung_is_all_that_is_rebuilt(cli, built, inputs, tmp_path):
    shown = cli("motion", "contours", *inputs, "--phase", 80, "-o", tmp_path / "all.seg.nrrd")
    assert shown["sources"]["GTV"] == "propagated"
    segments = read_structures(tmp_path / "all.seg.nrrd")
    assert list(segments) == ["GTV", "Lung_L", "Lung_R", "Skin"]
    grid = small_scan.fourdct().phases[0].ct.grid
    write_segmentation(tmp_path / "fixes" / "80.seg.nrrd", [segments["Lung_L"]], grid)
    again = cli(
        "motion", "build", *inputs, "--corrections", tmp_path / "fixes", "-o", tmp_path / "m"
    )
    assert again["computed"] == ["fit of Lung_L, phase 80%"]
    assert again["structures"]["Lung_L"]["sources"] == ["automatic"] * 4 + ["corrected"]


def test_points_are_predicted_on_every_other_phase(validated, home):
    table = read_table(home / "validation" / "points.csv")
    assert table.columns == ("phase", "point", "x_mm", "y_mm", "z_mm")
    assert sorted(table.text("phase")) == sorted(["0", "20", "60", "80"] * 40)
    predicted, truth = (read_points(path, PERCENTS) for path in (table.path, home / "truth.csv"))
    errors = [np.linalg.norm(x - truth[n][p]) for n, at in predicted.items() for p, x in at.items()]
    scores = validated["point_errors_mm"]
    assert scores["SurMod"]["mean"] == pytest.approx(np.mean(errors), abs=1e-4)
    assert scores["SurMod"]["mean"] < scores["No motion"]["mean"] / 3


def test_rows_are_judged_worst_first_against_editable_tolerances(validated, home):
    folder = home / "validation"
    assert validated["structures"]["GTV"]["means"] == {}
    assert [row["passed"] for row in judge(folder)] == [True] * 10 + [None] * 5
    worst, second = judge(folder, {"lung_centre_mm": 0.01})[:2]
    assert worst["passed"] is False
    assert worst["centre_mm"] >= second["centre_mm"]
    shown = load_surfaces(folder, worst["phase"], worst["structure"])
    assert len(shown.errors_mm) == len(shown.tracked.vertices) == VERTICES
    assert shown.errors_mm.max() <= worst["hausdorff_mm"] + 1e-6


def test_the_report_carries_the_review_as_plain_text(validated, home, tmp_path):
    decision = {"phase": 20, "structure": "Lung_L", "decision": "rejected", "comment": "<b>leak"}
    write_review_report(home / "validation", "R & D", [decision], output=tmp_path / "signed.html")
    page = (tmp_path / "signed.html").read_text(encoding="utf-8")
    for text in ("R &amp; D", "&lt;b&gt;leak", "1 rejected", "not ground truth", "No motion"):
        assert text in page


def test_the_itv_holds_the_tumour_on_every_phase(cli, inputs, tmp_path):
    result = cli("motion", "itv", *inputs, "-o", tmp_path)
    from_dicom = read_case([tmp_path / "RS.dcm", tmp_path / "CT"]).structures
    tumours = [phase.structures["GTV"].sample(2000)[0] for phase in small_scan.fourdct().phases]
    for exported in (from_dicom, read_structures(tmp_path / "itv.seg.nrrd")):
        assert list(exported) == ["ITV_GTV", "MidP_GTV"]
        assert min(exported["ITV_GTV"].contains(points).mean() for points in tumours) > 0.93
        assert exported["ITV_GTV"].volume_cc == pytest.approx(22.2, rel=0.08)
        points, shares = exported["MidP_GTV"].sample(5000)
        middle = np.average(points, axis=0, weights=shares)
        assert middle == pytest.approx(small_scan.true_centres().mean(axis=0), abs=0.8)
    assert result["structures"]["GTV"]["hysteresis_mm"] == pytest.approx(2.4, abs=0.6)
    assert pydicom.dcmread(tmp_path / "RS.dcm").PatientID == result["case_id"] != "itv"
    assert read_table(tmp_path / "trajectory.csv").text("source").count("given") == 1


def test_adapt_finds_the_shift_and_the_phase_of_one_ct(cli, built, home, tmp_path):
    write_volume(tmp_path / "day.nrrd", small_scan.fourdct().phases[0].ct.shifted((10, 0, -50)))
    model = home / "planning.model"
    result = cli("motion", "adapt", model, tmp_path / "day.nrrd", "-o", tmp_path / "day.model")
    assert result["adapted_on"] == 0
    assert result["structures"]["GTV"]["shift_mm"] == pytest.approx([10, 0, -50], abs=0.5)
    assert "another output" in cli.error(
        "motion", "adapt", model, tmp_path / "day.nrrd", "-o", model
    )


@pytest.mark.parametrize("with_contour", [True, False])
def test_adapt_reads_one_dicom_phase(cli, built, tmp_path, with_contour):
    phase = small_scan.fourdct().phases[3]
    day = FourDCT((phase if with_contour else replace(phase, structures={}),), "HFS")
    write_fourdct_dicom(tmp_path / "day", day)
    result = cli("motion", "adapt", built["model"], tmp_path / "day", "-o", tmp_path / "day.model")
    assert result["adapted_on"] == 60
    assert ("given" in result["structures"]["GTV"]["sources"]) == with_contour
    assert result["structures"]["GTV"]["shift_mm"] == pytest.approx([0, 0, 0], abs=1)


def test_adapt_takes_a_phase_table_for_the_day(cli, built, inputs, tmp_path):
    rows = [[f"ct_{p:02d}.nrrd", "" if p == 40 else f"{p}!"] for p in PERCENTS]
    write_table(tmp_path / "phases.csv", ["series", "phase"], rows)
    day = inputs[0], "--phase-table", tmp_path / "phases.csv"
    result = cli("motion", "adapt", built["model"], *day, "-o", tmp_path / "m")
    assert result["adapted_on"] == 60


def test_validate_takes_the_model_of_another_scan(cli, built, home, inputs, tmp_path):
    result = cli("motion", "validate", *inputs, "--model", built["model"], "-o", tmp_path)
    assert result["adapted_on"] == SOURCE
    assert result["structures"]["Lung_R"]["scored_phases"] == 4
    assert result["structures"]["Lung_R"]["means"]["SurMod"]["dice"] > 0.98


def test_bad_input_leaves_nothing_behind(cli, inputs, tmp_path):
    lone, _ = small_scan.write_folder(tmp_path / "lone", small_scan.fourdct().phases[:1])
    points = tmp_path / "points.csv"
    grid = small_scan.fourdct().phases[0].ct.grid
    lowest = int(grid.to_index(small_scan.true_centres()[2])[2]) - 2
    window = slice(lowest, grid.shape[0]), slice(0, grid.shape[1]), slice(0, grid.shape[2])
    cut = [
        replace(phase, ct=Volume(grid.window(window), phase.ct.values[window]))
        for phase in small_scan.fourdct().phases
    ]
    short, _ = small_scan.write_folder(tmp_path / "short", cut)
    write_points(points, [(35, "a", np.zeros(3))])
    for words, arguments in (
        ("phase", ("build", lone)),
        ("end of the scan", ("itv", short, *inputs[1:5])),
        ("no target", ("itv", inputs[0])),
        ("--target", ("itv", *inputs, "--target", "Liver")),
        ("no phase 35", ("validate", *inputs, "--points", points)),
        ("Unknown tolerance", ("validate", *inputs, "--tolerance", "size", 1)),
        ("not a motion model", ("adapt", points, lone)),
    ):
        assert words in cli.error("motion", *arguments, "-o", tmp_path / "out")
        assert not (tmp_path / "out").exists()
    assert "not replaced" in cli.error("motion", "build", *inputs, "-o", points)


def test_popi_landmarks_are_predicted_from_the_skin(real_data):
    options = FourDCTOptions(points=real_data / "popi" / "landmarks.csv")
    scan = PreparedScan.of(*read_inputs(real_data / "popi" / "4dct", options=options))
    given = {name: {10: positions[10]} for name, positions in scan.points.items()}
    errors = point_errors(leave_one_out(replace(scan, points=given)), scan.points).values()
    assert np.mean([phase["No motion"] for phase in errors]) == pytest.approx(3.78, abs=0.01)
    assert np.mean([phase["SurMod"] for phase in errors]) < 1.35


@pytest.fixture(scope="module")
def clinic(home):
    """A DICOM 4DCT whose tumour is known only by its ROI type, beside a node and a PTV."""
    phases = list(small_scan.fourdct().phases)
    tumour = phases[2].structures["GTV"]
    drawn = (
        replace(tumour.shifted((0, 0, 5)), name="PTV_5400", kind="PTV"),
        replace(tumour, name="Rundherd", kind="GTV"),
        replace(tumour.shifted((0, 0, 35)), name="LN", kind=""),
    )
    for index, phase in enumerate(phases):
        phases[index] = replace(phase, structures={s.name: s for s in drawn if index == 2})
    write_fourdct_dicom(home / "Smith", FourDCT(tuple(phases), "HFS"), "Jones")
    return home / "Smith", "--vertices", VERTICES, "--cache", home / "cache"


def test_every_command_follows_the_same_target_of_the_same_case(cli, clinic, tmp_path):
    built = cli("motion", "build", *clinic, "-o", tmp_path / "m")
    itv = cli("motion", "itv", *clinic, "-o", tmp_path / "itv")
    write_volume(tmp_path / "day.nrrd", small_scan.fourdct().phases[0].ct)
    day = tmp_path / "day.nrrd", "--phase", 0
    adapted = cli("motion", "adapt", tmp_path / "m", *day, "-o", tmp_path / "day.model")
    for result in (built, itv, adapted):
        assert (result["target"], result["targets"]) == ("Rundherd", ["Rundherd", "LN"])
        assert result["case_id"] == built["case_id"]
        assert "Not taken as a target: PTV_5400" in " ".join(result["notes"])
    for file in ("m", "day.model"):
        assert Tracker(read_model(tmp_path / file)).target == "Rundherd"
    header = pydicom.dcmread(tmp_path / "itv" / "RS.dcm")
    assert header.StructureSetName == built["case_id"]
    assert itv["structure_sets"][0] in header.StructureSetDescription
    exported = read_case([tmp_path / "itv" / "RS.dcm"]).structures
    assert [structure.kind for structure in exported.values()] == ["ITV", "GTV"] * 2
    for each in itv["structures"].values():
        assert exported[each["itv"]].volume_cc == pytest.approx(each["itv_cc"], rel=0.02)
    page = (tmp_path / "itv" / "report.html").read_text(encoding="utf-8")
    words = re.sub(r"base64,[^\"]+", "", page)
    assert built["case_id"] in words
    assert not re.search("Smith|Jones", words)

    chosen = "--target", "LN", "--show-name"
    assert "Jones" in cli("motion", "itv", *clinic, *chosen, "-o", tmp_path / "itv")["patient"]
    cli("motion", "build", *clinic, *chosen[:2], "-o", tmp_path / "m")
    assert Tracker(read_model(tmp_path / "m")).target == "LN"


def test_no_output_replaces_an_input_or_an_edited_file(cli, clinic, inputs, validated, tmp_path):
    drawn = next(clinic[0].rglob("RS.dcm"))
    before = drawn.read_bytes()
    for given in ((), ("--structures", drawn), ("--structures", f"{drawn}@40")):
        assert "not replaced" in cli.error("motion", "itv", *clinic, *given, "-o", drawn.parent)
    assert drawn.read_bytes() == before

    file = tmp_path / "40.seg.nrrd"
    arguments = "motion", "contours", *inputs, "--phase", SOURCE, "-o", file
    cli(*arguments)
    cli(*arguments)
    write_segmentation(file, [read_structures(file)["GTV"]], small_scan.fourdct().phases[0].ct.grid)
    assert "edited" in cli.error(*arguments)

    folder = shutil.copytree(validated["folder"], tmp_path / "signed")
    write_review_report(folder, "A. Physicist")
    assert "reviewed" in cli.error("motion", "validate", *inputs, "-o", folder)


def test_a_tumour_drawn_once_is_not_judged_and_the_report_says_so_first(validated):
    assert (validated["verdict"], validated["not_judged"]) == ("not judged", 5)
    assert validated["lines"][0]["text"].startswith("GTV not judged")
    page = Path(validated["report"]).read_text(encoding="utf-8")
    assert page.index("GTV not judged") < page.index("Lung_R passed")
    assert validated["case_id"] in page
    assert "4D é" not in page


def test_a_check_that_no_motion_passes_is_no_evidence(validated):
    rows = [row | {"is_target": False} for row in read_record(Path(validated["folder"]))["rows"]]
    loose = {"lung_centre_mm": 50, "lung_dice": 0.1, "lung_hausdorff_mm": 99}
    for tolerances, verdict in (
        ({}, "passed"),
        (loose, "not judged"),
        ({"lung_dice": 1}, "failed"),
    ):
        judged = judge_rows(rows, tolerances)
        assert summarise(judged, ["Lung_R"])["verdict"] == verdict
        assert any(row["is_evidence"] for row in judged) == (verdict == "passed")
    assert summarise(judge_rows(rows, {}), [])["verdict"] == "not judged"


def test_the_worst_spot_lies_on_the_surfaces_that_are_shown(validated):
    folder = Path(validated["folder"])
    for row in judge(folder)[:10]:
        shown = load_surfaces(folder, row["phase"], row["structure"])
        assert distances_to(np.array([row["worst_spot_mm"]]), shown.tracked) < 1e-3
        assert distances_to(np.array([row["gap_end_mm"]]), shown.reference) < 1e-3
        gap = surface_distances(shown.reference, shown.tracked).hausdorff_mm
        assert gap == pytest.approx(row["hausdorff_mm"])


def test_an_unedited_propagated_contour_is_no_ground_truth(cli, home, inputs, tmp_path):
    file = tmp_path / "fixes" / "0.seg.nrrd"
    cli("motion", "contours", *inputs, "--phase", 0, "-o", file)
    result = cli("motion", "validate", *inputs, "--corrections", file.parent, "-o", tmp_path / "v")
    (line,) = (line for line in result["lines"] if line["structure"] == "GTV")
    assert line["verdict"] == "not judged"
    moved = read_structures(file)["GTV"].shifted((5, 0, 0))
    write_segmentation(file, [moved], small_scan.fourdct().phases[0].ct.grid)
    options = FourDCTOptions(corrections=file.parent, vertices=VERTICES, cache=home / "cache")
    scan = PreparedScan.of(*without_unedited(*read_inputs(inputs[0], [inputs[2]], options)))
    assert scan.phases[0].source("GTV") == "corrected"


def test_an_unedited_export_is_no_ground_truth_as_a_structure_set_either(
    cli, home, inputs, tmp_path
):
    for percent in (0, 20):
        cli(
            "motion",
            "contours",
            *inputs,
            "--phase",
            percent,
            "-o",
            tmp_path / f"{percent}.seg.nrrd",
        )
    first, second = (f"{tmp_path / f'{percent}.seg.nrrd'}@{percent}" for percent in (0, 20))
    options = FourDCTOptions(vertices=VERTICES, cache=home / "cache")

    def drawn_on(*structures):
        images, _ = without_unedited(*read_inputs(inputs[0], structures, options))
        return [phase.percent for phase in images.phases if "GTV" in phase.structures]

    assert drawn_on(inputs[2], first, second) == [SOURCE]
    assert drawn_on(first, second) == [0]
    edited = read_structures(tmp_path / "0.seg.nrrd")["GTV"].shifted((5, 0, 0))
    write_segmentation(tmp_path / "0.seg.nrrd", [edited], small_scan.fourdct().phases[0].ct.grid)
    assert drawn_on(inputs[2], first) == [0, SOURCE]


def test_a_validation_from_the_first_release_opens_and_is_judged(validated, tmp_path):
    folder = shutil.copytree(validated["folder"], tmp_path / "old")
    stored = json.loads((folder / "validation.json").read_text(encoding="utf-8"))
    keys = "phases target structures points variants adapted_on inputs voxel_mm position vertices"
    old = {key: stored[key] for key in f"{keys} tolerances point_errors_mm pictured_rows".split()}
    old["rows"] = [{k: v for k, v in row.items() if k != "gap_end_mm"} for row in stored["rows"]]
    old["notes"] = ["This patient is a synthetic phantom."]
    (folder / "validation.json").write_text(json.dumps(old), encoding="utf-8")
    assert read_record(folder).synthetic
    assert [row.passed for row in judge(folder)] == [True] * 10 + [None] * 5
    page = write_review_report(str(folder), output=tmp_path / "old.html").report
    assert "GTV not judged" in Path(page).read_text(encoding="utf-8")


def test_a_contour_that_fits_another_phase_is_a_question(inputs):
    misplaced = inputs[2].replace("@40", "@0")
    with pytest.raises(InputError, match=r"fits the image of phase [46]0%"):
        read_inputs(inputs[0], [misplaced])
    assert "GTV" in read_inputs(inputs[0], [f"{misplaced}!"])[0].phases[0].structures


def test_two_targets_that_the_breath_explains_are_a_question(home, inputs, tmp_path):
    phases = small_scan.fourdct().phases
    twin, file = replace(phases[0].structures["GTV"], name="GTV b"), tmp_path / "twin.seg.nrrd"
    write_segmentation(file, [twin], twin.shape.grid)
    options = FourDCTOptions(vertices=VERTICES, cache=home / "cache")
    with pytest.raises(InputError, match="GTV b lies where GTV is on phase 0%"):
        itv(inputs[0], tmp_path / "itv", [inputs[2], f"{file}@40!"], options=options)


def test_a_failure_names_its_measure_and_its_phase(validated, home):
    judged = judge(home / "validation", {"lung_centre_mm": 0, "lung_hausdorff_mm": 99})
    text = summarise(judged, ["GTV"])["lines"][0]["text"]
    assert re.search(r"centre error.* on 5 of 5 scored phases \(phases 0%, 20%", text)
    assert "Hausdorff" not in text
