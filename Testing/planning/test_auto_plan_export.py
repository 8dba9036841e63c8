"""What an automatic plan reports is what its export gives, however the patient was stored."""

import json
from dataclasses import replace

import numpy as np
import pydicom
import pytest

from anatomyrt.dose.engine.fields import Field
from anatomyrt.errors import InputError
from anatomyrt.geometry.grid import Grid, Volume
from anatomyrt.geometry.structure import Structure
from anatomyrt.io.cases import read_case
from anatomyrt.io.cases.folder import write_case_folder
from anatomyrt.io.dicom.export import write_case_dicom
from anatomyrt.io.protocol_file import read_protocol
from anatomyrt.planning.autoplan import delivery
from anatomyrt.planning.autoplan.delivery import BeamSetup
from anatomyrt.planning.autoplan.density import with_densities
from anatomyrt.planning.autoplan.patient import model_patient
from anatomyrt.planning.autoplan.rounds import Schedule
from anatomyrt.planning.autoplan.settings import PlannerSettings
from anatomyrt.planning.case import Beam, Case
from anatomyrt.planning.roles import assign_roles
from anatomyrt.workflows.planning import auto
from anatomyrt.workflows.planning.check import check_plan
from anatomyrt.workflows.planning.library import store_cases
from anatomyrt.workflows.planning.match import match_cases
from anatomyrt.workflows.planning.options import ReviewOptions
from anatomyrt.workflows.planning.review import review_match
from Testing.planning.small_pelvis import GRID, blob, patient

NO_REPORT = auto.PlanOutputs(report=False)
PROTOCOL = """
name = "small"
fractions = 25
[beams]
gantry_deg = [0, 72, 144, 216, 288]
[targets.PTV]
dose_gy = 50
objectives = [{ aim = "Duniform = 50", weight = 20 }]
hard_limits = ["D99% >= 47.5", "D1% <= 55"]
[organs.Rectum]
objectives = [{ aim = "Dmean <= 25", weight = 5 }]
goals = ["D0.1cc <= 52", "Dmean <= 30"]
[organs.SpinalCord]
hard_limits = ["Dmax <= 20"]
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("library")
    (folder / "small.toml").write_text(PROTOCOL)
    store_cases(folder / "library", [patient(seed) for seed in (1, 2)], str(folder / "small.toml"))
    return folder / "library"


@pytest.fixture
def hasty(monkeypatch):
    """For tests that do not look at a plan's quality."""
    schedule = Schedule(iterations=2, first_rounds=3, checked_rounds=(3, 4), extra_checks=0)
    monkeypatch.setattr(delivery, "STEP_AND_SHOOT", schedule)


@pytest.fixture
def no_work(monkeypatch):
    def fail(*arguments, **options):
        pytest.fail("The work began.")

    monkeypatch.setattr(auto, "read_case", fail)


def water_ct(grid=GRID):
    x, y, _ = np.moveaxis(grid.centres(), -1, 0)
    return Volume(grid, np.where((x / 90) ** 2 + (y / 80) ** 2 <= 1, 0, -1000).astype(np.int16))


def random_patient(seed):
    """Voxels of any size. For an odd seed, the CT's slices are not those of the masks."""
    random = np.random.default_rng(seed)
    spacing = np.repeat(random.uniform((1.5, 2), (5.5, 4)), (2, 1)).round(2)
    grid = Grid.covering((-95, -85, -50), (95, 85, 50), spacing).shifted(random.uniform(-1, 1, 3))
    shapes = {
        "PTV": ((15, 0, 0), random.uniform(23, 28, 3)),
        "Rectum": ((15, 34, 0), (12, 12, 30)),
        "SpinalCord": ((0, 60, 0), (6, 6, 40)),
    }
    structures = {
        name: Structure(name, Volume(grid, (((grid.centres() - at) / radii) ** 2).sum(-1) <= 1))
        for name, (at, radii) in shapes.items()
    }
    position = ("HFS", "FFP")[seed % 2]
    ct = water_ct(GRID if seed % 2 else grid)
    return Case("random", structures, None, ct, {"PTV": 50}, 25, position=position)


def assert_same_goals(first, second):
    for one, other in zip(first["goals"], second["goals"], strict=True):
        assert one["verdict"] == other["verdict"]
        assert one["achieved"] == pytest.approx(other["achieved"], abs=0.3)
    assert first["hard_limits_met"] == second["hard_limits_met"]


@pytest.mark.parametrize("seed", range(2))
def test_masks_contours_and_the_export_give_one_answer(library, tmp_path, seed):
    case = random_patient(seed)
    write_case_folder(tmp_path / "masks", case)
    write_case_dicom(tmp_path / "contours", case)
    from_masks, from_contours = (
        auto.plan_case(library, tmp_path / form, tmp_path / f"{form} plan", outputs=NO_REPORT)
        for form in ("masks", "contours")
    )
    assert from_masks["hard_limits_met"]
    assert from_masks["highest_gy"] < 56
    assert_same_goals(from_masks, from_contours)
    assert_same_goals(from_masks, check_plan(library, tmp_path / "masks plan/dicom"))

    # As a planning system that stacks slabs reads it, without our DVH code.
    exported = read_case(tmp_path / "masks plan/dicom", ct=False)
    target = exported.structures["PTV"]
    points = np.random.default_rng(0).uniform(*target.bounds, (200_000, 3))
    assert np.percentile(exported.dose.sample(points[target.contains(points)]), 1) > 47.45


@pytest.mark.parametrize("cord", ["missing", "beyond the CT"])
def test_a_cord_without_a_dose_is_not_judged_until_set_aside(cli, library, tmp_path, hasty, cord):
    structures = dict(patient().structures)
    far = structures.pop("SpinalCord").shifted((0, 0, 200))
    structures |= {} if cord == "missing" else {"SpinalCord": far}
    case = replace(patient(), structures=structures, ct=water_ct(), dose=None)
    write_case_folder(tmp_path / "case", case)
    arguments = ("plan", "auto", library, tmp_path / "case", "-o", tmp_path / "plan")
    result = cli(*arguments)
    (row,) = (goal for goal in result["goals"] if goal["structure"] == "SpinalCord")
    assert (row["verdict"], result["hard_limits_met"]) == ("not judged", False)
    assert_same_goals(result, check_plan(library, tmp_path / "plan/dicom"))
    page = (tmp_path / "plan/report.html").read_text(encoding="utf-8")
    assert page.index("Not judged: hard limit SpinalCord") < page.index("<table")
    if cord == "missing":
        waived = cli(*arguments, "--not-applicable", "SpinalCord")
        assert "SpinalCord" not in [goal["structure"] for goal in waived["goals"]]
        assert "SpinalCord" in waived["warnings"][0]


def test_the_export_says_what_was_assumed_and_keeps_every_roi(library, tmp_path, hasty):
    marker = replace(blob("Tattoo", (900, 0, 0), 1), kind="MARKER", points_mm=((1.0, 2.0, 3.0),))
    bladder = replace(patient().structures["Bladder"], kind="AVOIDANCE", density=1.1)
    structures = patient().structures | {"Tattoo": marker, "Bladder": bladder}
    case = replace(patient(), structures=structures, prescription_gy={}, dose=None, id="Jane Doe")
    write_case_dicom(tmp_path / "case", case)
    result = auto.plan_case(
        library, tmp_path / "case", tmp_path / "plan", outputs=auto.PlanOutputs(show_name=True)
    )
    page = (tmp_path / "plan/report.html").read_text(encoding="utf-8")
    description = pydicom.dcmread(tmp_path / "plan/dicom/RP.dcm").RTPlanDescription
    assert "no prescription" in result["assumed"][0]
    assert result["assumed"][0] in description
    assert "no prescription" in page[: page.index("<table")]
    assert "Jane Doe" in page
    assert result["case"] in page
    exported = read_case(tmp_path / "plan/dicom").structures
    assert (exported["Tattoo"].kind, exported["Tattoo"].points_mm) == ("MARKER", ((1, 2, 3),))
    assert (exported["Bladder"].kind, exported["Bladder"].density) == ("AVOIDANCE", 1.1)


def test_a_plan_joins_its_reviewed_match_and_never_replaces_one(library, tmp_path, hasty):
    case, folder = tmp_path / "case", tmp_path / "match"
    write_case_folder(case, patient())
    match_cases(library, [case], output=folder, report=False)
    review_match(folder, ReviewOptions(rejected={"p1": "Another surgeon"}), report=False)
    reviewed = (folder / "match.json").read_bytes()
    with pytest.raises(InputError, match="reviewed match"):
        auto.plan_case(library, case, folder, outputs=NO_REPORT)
    for _ in range(2):
        auto.plan_case(library, case, folder, match=folder, outputs=NO_REPORT)
    assert (folder / "dicom/RP.dcm").exists()
    assert (folder / "match.json").read_bytes() == reviewed

    details = json.loads((case / "case.json").read_text())
    (case / "case.json").write_text(json.dumps(details | {"prescription_gy": {"PTV": 45}}))
    with pytest.raises(InputError, match="45 Gy"):
        auto.plan_case(library, case, tmp_path / "other", match=folder)


def test_limits_are_refused_before_the_case_is_read(library, tmp_path, no_work):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="not a folder"):
        auto.plan_case(library, tmp_path / "case", tmp_path / "file/plan")
    with pytest.raises(InputError, match="segments"):
        auto.plan_case(
            library, tmp_path / "case", tmp_path / "plan", options=auto.PlanOptions(segments=51)
        )
    many = tmp_path / "many.toml"
    many.write_text(PROTOCOL.replace("[0, 72, 144, 216, 288]", str(list(range(0, 250, 10)))))
    store_cases(tmp_path / "many", [patient(1)], str(many))
    with pytest.raises(InputError, match="25 beams"):
        auto.plan_case(tmp_path / "many", tmp_path / "case", tmp_path / "plan")


def water_depth_mm(case, gantry_deg=270):
    """To the target's centre. At 270 degrees the beam enters from her right, at negative x."""
    roles = assign_roles(case, read_protocol("cervix"))
    model = model_patient(case, roles, ["PTV"])
    beam = BeamSetup(model, [Beam(gantry_deg)], PlannerSettings()).beams[0]
    field = Field.aimed(beam.isocentre_mm, gantry_deg)
    centre = np.array([[20], [0], [0]], "f4")
    return float(field.depths_mm(model.density, centre)[0])


def slab(name, low_x, high_x, **details):
    x, y, z = np.moveaxis(GRID.centres(), -1, 0)
    inside = (low_x < x) & (x < high_x) & (abs(y) < 16) & (abs(z) < 16)
    return Structure(name, Volume(GRID, inside), **details)


@pytest.mark.parametrize("ct", [None, water_ct()])
@pytest.mark.parametrize(
    ("overrides", "added_mm"),
    [
        ([slab("Implant", -60, -40, density=4)], 60),
        ([slab("Implant", -60, -40, density=4.54, is_mass_density=True)], 55),
        ([slab("Core", -56, -44, density=0), slab("Shell", -60, -40, density=2)], -4),
        ([slab("Couch", -60, -40, density=0.5).shifted((-100, 0, 0))], 10),
    ],
)
def test_an_assigned_density_changes_the_depth(ct, overrides, added_mm):
    case = replace(patient(), ct=ct)
    assigned = replace(case, structures=case.structures | {s.name: s for s in overrides})
    assert water_depth_mm(assigned) - water_depth_mm(case) == pytest.approx(added_mm, abs=3)


def test_a_beam_through_an_implant_needs_its_density():
    hip = slab("Implant", -60, -40)
    ct = Volume(GRID, np.where(hip.shape.values, 3071, water_ct().values))
    case = replace(patient(), structures=patient().structures | {"Implant": hip}, ct=ct)
    with pytest.raises(InputError, match=r"gantry 270 crosses metal near LPS \(-50, "):
        water_depth_mm(case)
    assert water_depth_mm(case, 0) == pytest.approx(78, abs=3)
    assert water_depth_mm(with_densities(case, {"Implant": 6.7})) == pytest.approx(110 + 114, abs=8)
    with pytest.raises(InputError, match="relative to water"):
        water_depth_mm(with_densities(case, {"Implant": 3071}))


def test_an_implant_without_a_contour_takes_the_density_given_to_metal():
    hip = slab("Implant", -60, -40)
    values = np.where(hip.shape.values, 3071, water_ct().values)
    values[0, 0, -1] = 3071  # A clip.
    case = with_densities(replace(patient(), ct=Volume(GRID, values)), {"Metal": 6.7})
    assert case.structures["Metal"].volume_cc == pytest.approx(hip.volume_cc)
    assert water_depth_mm(case) == pytest.approx(110 + 114, abs=8)
    with pytest.raises(InputError, match="no metal"):
        with_densities(replace(patient(), ct=water_ct()), {"Metal": 6.7})


def test_a_library_case_without_a_cord_is_replanned_only_once_that_is_set_aside(
    cli, library, tmp_path, hasty
):
    structures = {n: s for n, s in patient().structures.items() if n != "SpinalCord"}
    cases = [replace(patient(), structures=structures), patient(1)]
    store_cases(tmp_path / "library", cases, str(library.with_name("small.toml")))
    arguments = ("library", "improve", tmp_path / "library", "p0", "--workers", 1)
    (skipped,) = cli(*arguments)["cases"]
    assert "no SpinalCord" in skipped["reason"]
    assert skipped["problem"]["hints"][0]["setting"] == "not_applicable"
    assert cli(*arguments, "--not-applicable", "SpinalCord")["cases"][0]["outcome"] != "skipped"


@pytest.mark.parametrize(
    ("command", "file"),
    [
        (("study", "planning"), "plans.csv"),
        (("phantom", "pelvis", "--count", 2), "pelvis_001/RS.dcm"),
    ],
)
def test_studies_and_phantoms_refuse_another_file_before_any_work(cli, tmp_path, command, file):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text("Mine")
    before = sorted(tmp_path.rglob("*"))
    assert "not replaced" in cli.error(*command, "-o", tmp_path)
    assert sorted(tmp_path.rglob("*")) == before
