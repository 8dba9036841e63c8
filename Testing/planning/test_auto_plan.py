import json
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pydicom
import pytest
from scipy import ndimage

from anatomyrt.dose.dvh import compute_dvh
from anatomyrt.dose.dvh.goals import Goal
from anatomyrt.dose.engine.fields import Field
from anatomyrt.dose.engine.kernels import generic_beam
from anatomyrt.dose.engine.operator import FluenceGrid
from anatomyrt.errors import InputError
from anatomyrt.geometry.grid import Volume
from anatomyrt.io.cases import read_case
from anatomyrt.io.cases.folder import write_case_folder
from anatomyrt.io.images import read_volume
from anatomyrt.io.protocol_file import read_protocol
from anatomyrt.planning.autoplan.patient import model_patient
from anatomyrt.planning.autoplan.planner import make_plan
from anatomyrt.planning.autoplan.result import PlanResult
from anatomyrt.planning.autoplan.settings import PlannerSettings
from anatomyrt.planning.case import Beam
from anatomyrt.planning.roles import assign_roles
from anatomyrt.workflows.planning.auto import PlanOutputs, plan_case, write_plan_report
from anatomyrt.workflows.planning.library import store_cases
from Testing.dose.pencil_reference import FinePencilBeam
from Testing.planning.small_pelvis import GRID, blob, patient

CERVIX = read_protocol("cervix")


def planned(case, beams=CERVIX.beams, goals=(), **settings):
    roles = assign_roles(case, CERVIX)
    roles = replace(roles, goals=(*roles.goals, *goals))
    return make_plan(case, roles, beams, roles.objectives, PlannerSettings(**settings))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A library, a prone patient, and her plan."""
    folder = tmp_path_factory.mktemp("plan é")
    store_cases(folder / "library", [patient(seed) for seed in (1, 2, 3)], "cervix")
    write_case_folder(folder / "new", replace(patient(), position="HFP"))
    plan_case(
        folder / "library",
        folder / "new",
        folder / "plan",
        outputs=PlanOutputs(live=folder / "live.json"),
    )
    return folder


@pytest.fixture(scope="module")
def result(folder):
    return json.loads((folder / "plan/plan.json").read_text(encoding="utf-8"))


def test_the_written_dose_meets_the_goals_as_reported(folder, result):
    dose = read_volume(folder / "plan/dose.nrrd")
    exported = read_case(folder / "plan/dicom").structures
    goals = [goal for goal in result["goals"] if goal["structure"] in exported]
    assert result["goals_passed"] == len(goals) == 4
    for goal in goals:
        clinical = "clinical", patient().structures, patient().dose
        for key, structures, own in (("achieved", exported, dose), clinical):
            dvh = compute_dvh(structures[goal["structure"]], own)
            assert dvh.metric(goal["metric"]) == pytest.approx(goal[key])
    assert result["targets"]["PTV"]["homogeneity"] < 0.1
    finer = ndimage.zoom(dose.values, 3, order=1, mode="nearest", grid_mode=True)
    target, treated = exported["PTV"], np.count_nonzero(finer >= 47.5) * dose.grid.voxel_mm3 / 27
    covered_cc = compute_dvh(target, dose).metric("V47.5Gy[cc]")
    paddick = covered_cc**2 / (target.volume_cc * treated / 1000)
    assert result["targets"]["PTV"]["conformity"] == pytest.approx(paddick, abs=0.01)
    assert paddick > 0.6
    mask, isodose = target.mask(GRID), dose.resampled(GRID, outside=0).values >= 47.5
    assert (mask & isodose).sum() ** 2 / (mask.sum() * isodose.sum()) > 0.6  # By voxel centres.
    assert 200 < result["mu"] < 900
    live = json.loads((folder / "live.json").read_text(encoding="utf-8"))
    assert live["round"] > 10
    assert live["dvhs"] == result["dvhs"]


def test_the_saved_plan_reads_back_as_a_typed_result(result):
    plan = PlanResult.from_json(result)
    assert plan == result
    assert plan.goals[0].achieved == result["goals"][0]["achieved"]
    assert sum(beam.mu for beam in plan.beams) == pytest.approx(plan.mu)


def test_the_rtplan_alone_gives_the_rtdose(folder):
    plan = pydicom.dcmread(folder / "plan/dicom/RP.dcm")
    assert (plan.ApprovalStatus, plan.PlanIntent) == ("UNAPPROVED", "RESEARCH")
    assert "Generic 6 MV" in plan.RTPlanDescription
    group, model = plan.FractionGroupSequence[0], generic_beam()
    grid = FluenceGrid(np.arange(-60, 60.1, 0.25), np.arange(-200, 201, 5.0))
    fields, fluence = [], np.zeros((len(plan.BeamSequence), len(grid.y), len(grid.x)))
    for own, beam, share in zip(
        fluence, plan.BeamSequence, group.ReferencedBeamSequence, strict=True
    ):
        points = beam.ControlPointSequence
        position = plan.PatientSetupSequence[0].PatientPosition
        fields.append(
            Field.aimed(points[0].IsocenterPosition, points[0].GantryAngle, position=position)
        )
        for start, end in zip(points[::2], points[1::2], strict=True):
            tips = start.BeamLimitingDevicePositionSequence[-1].LeafJawPositions
            assert tips == end.BeamLimitingDevicePositionSequence[-1].LeafJawPositions
            left, right = np.reshape(tips, (2, -1, 1))
            mu = share.BeamMeterset * (
                end.CumulativeMetersetWeight - start.CumulativeMetersetWeight
            )
            assert mu >= 2
            assert (left <= right).all()
            own += mu * np.where((left < grid.x) & (grid.x < right), 1, model.leaf_transmission)
        (x1, x2), (y1, y2) = (
            j.LeafJawPositions for j in points[0].BeamLimitingDevicePositionSequence[:2]
        )
        own *= np.outer((y1 < grid.y) & (grid.y < y2), (x1 < grid.x) & (grid.x < x2))
    exported = read_case(folder / "plan/dicom")
    stored = exported.dose
    body = Volume(stored.grid, exported.structures["Body"].mask(stored.grid))
    engine = FinePencilBeam(model, fields, body, stored.grid.centres(body.values))
    recomputed = engine.dose(grid, fluence * group.NumberOfFractionsPlanned)
    assert np.percentile(abs(recomputed - stored.values[body.values]), 99.9) < 0.5


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="dicom3tools is not installed.")
@pytest.mark.parametrize("file", ["RP.dcm", "RD.dcm"])
def test_the_dicom_is_valid(folder, file):
    done = subprocess.run(
        ["dciodvfy", folder / "plan/dicom" / file], capture_output=True, text=True
    )
    assert "RT" in done.stderr
    assert "Error" not in done.stderr


def test_the_report_can_be_written_again(folder):
    write_plan_report(folder / "plan", folder / "new", "<b>Reviewer</b>")
    page = (folder / "plan/report.html").read_text(encoding="utf-8")
    for words in ("&lt;b&gt;Reviewer", "not for treatment", "taken to be water", "Clinical"):
        assert words in page


def test_a_saved_match_gives_the_same_plan_whatever_dose_the_case_has(cli, folder, tmp_path):
    write_case_folder(tmp_path / "new", replace(patient(), position="HFP", dose=None))
    arguments = ("plan", "auto", folder / "library", tmp_path / "new", "-o", tmp_path / "plan")
    stale = shutil.copytree(folder / "plan", tmp_path / "plan") / "dicom" / "CT" / "earlier.dcm"
    stale.parent.mkdir()
    stale.touch()
    assert cli(*arguments, "--match", folder / "plan")["clinical_targets"] is None
    first, second = (read_volume(place / "plan/dose.nrrd").values for place in (folder, tmp_path))
    assert np.array_equal(first, second)
    assert not stale.exists()


def test_another_patients_match_and_a_clinical_doses_folder_are_refused(cli, folder, tmp_path):
    write_case_folder(tmp_path / "other", patient(2))
    arguments = ("plan", "auto", folder / "library", tmp_path / "other", "-o")
    assert "contours of PTV have changed" in cli.error(
        *arguments, tmp_path / "out", "--match", folder / "plan"
    )
    assert "not replaced" in cli.error(*arguments, tmp_path / "other")
    (tmp_path / "dicom").mkdir()
    assert "another folder" in cli.error(*arguments, tmp_path)
    assert "segments" in cli.error(*arguments, tmp_path / "out", "--segments", 0)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("position", "entry"), [("HFS", 1), ("HFP", -1), ("FFS", -1)])
def test_a_beam_at_90_degrees_enters_from_the_right_side_for_the_position(position, entry):
    dose = planned(replace(patient(), position=position), [Beam(90)], segments=1).dose
    near, far = dose.sample([[20 + 45 * entry, 0, 0], [20 - 45 * entry, 0, 0]])
    assert near > 1.3 * far > 20


def test_an_impossible_goal_fails_with_its_conflicts_and_costs_no_coverage():
    goal = Goal("Rectum", "Dmax", "<=", 30)
    plan = planned(patient(2), goals=[goal])
    assert list(plan.conflicts) == [goal]
    assert "of it lies inside PTV (50 Gy)" in plan.conflicts[goal][0]
    assert any("PTV" in text for text in plan.conflicts[goal][1:])


def test_a_hard_limit_outranks_coverage():
    plan = planned(patient(2), goals=[Goal("Rectum", "Dmax", "<=", 15, hard=True)])
    assert plan.dvhs["Rectum"].metric("Dmax") <= 15
    ((coverage, conflicts),) = plan.conflicts.items()
    assert coverage.structure == "PTV"
    assert "Rectum Dmax <= 15" in conflicts


def test_two_dose_levels_are_served_and_sparing_lowers_the_organs_dose():
    structures = patient().structures | {"Boost": blob("Boost", (22, -4, 0), (10, 10, 10))}
    case = replace(patient(), structures=structures, prescription_gy={"Boost": 58, "PTV": 50})
    spared, unspared = planned(case), planned(case, spare_organs=False)
    for plan in (spared, unspared):
        assert not plan.conflicts
        assert plan.dvhs["Boost"].metric("D95%") >= 58
        assert 50 <= plan.dvhs["PTV"].metric("D80%") < 54
    assert spared.dvhs["Bladder"].mean_gy < 0.9 * unspared.dvhs["Bladder"].mean_gy


def modelled(hounsfield, keep_body=False):
    structures = {n: s for n, s in patient().structures.items() if keep_body or n != "Body"}
    case = replace(patient(), structures=structures, ct=hounsfield)
    roles = assign_roles(case, CERVIX)
    return model_patient(case, roles, list(roles.names.values()))


def test_a_partial_ct_is_continued_and_said_to_be():
    values = np.where(patient().structures["Body"].shape.values, 100, -1000)
    values[:6] = values[18:] = -1000
    slab = Volume(GRID, values)
    for model, density, words in (
        (modelled(slab), 1.07, "nearest full slice"),
        (modelled(slab, keep_body=True), 1, "taken to be water"),
    ):
        found = model.density.sample([[-50, 2, 2], [-50, 2, -34], [-86, -70, 2]])
        assert found == pytest.approx([1.07, density, 0])
        assert words in " ".join(model.assumptions)


def test_without_ct_or_body_the_contours_are_wrapped_in_water_and_said_to_be():
    model = modelled(None)
    assert model.density.values[model.mask("PTV", "SpinalCord", "Bladder")].min() == 1
    assert "only indicative" in model.assumptions[0]


def test_a_ct_that_is_elsewhere_or_not_in_hounsfield_units_is_refused():
    values = np.where(patient().structures["Body"].shape.values, 0, -1000)
    with pytest.raises(InputError, match="Hounsfield"):
        modelled(Volume(GRID, values + 1024))
    with pytest.raises(InputError, match="100% of PTV lies outside the CT"):
        modelled(Volume(GRID.shifted((400, 0, 0)), values))


def test_improvement_keeps_a_marked_plan_beside_the_original_and_resumes(cli, folder, tmp_path):
    library = shutil.copy(folder / "library", tmp_path / "library")
    first = cli("library", "improve", library, "p2", "--workers", 1)
    assert first["cases"][0]["outcome"] == "improved"
    listed = {case["case"]: case["flags"] for case in cli("library", "list", library)["cases"]}
    assert listed == {"p1": [], "p2": [], "p2+computed": ["computed plan"], "p3": []}
    before = library.read_bytes()
    assert cli("library", "improve", library, "p2", "--workers", 1) == first
    assert library.read_bytes() == before
    for options, counted in (((), False), (("--computed",), True)):
        ranking = cli("plan", "match", library, folder / "new", *options)["cases"][0]["ranking"]
        assert ("p2+computed" in [row["case"] for row in ranking]) == counted
