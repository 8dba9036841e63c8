"""Planning from a protocol that has only goals, with no library."""

import json
from dataclasses import replace

import numpy as np
import pytest

from anatomyrt.dose.optimisation.arc_apertures import ArcLayout
from anatomyrt.dose.optimisation.arcs import arcs_of
from anatomyrt.errors import InputError
from anatomyrt.geometry.grid import Grid, Volume
from anatomyrt.geometry.structure import Structure
from anatomyrt.io.cases import read_case
from anatomyrt.io.cases.folder import write_case_folder
from anatomyrt.io.images import write_volume
from anatomyrt.io.protocol_file import parse_protocol
from anatomyrt.planning.autoplan import delivery
from anatomyrt.planning.autoplan.beams import choose_arcs, choose_beams, metal_in_front
from anatomyrt.planning.autoplan.constraints import plain_goals
from anatomyrt.planning.autoplan.density import with_densities
from anatomyrt.planning.autoplan.hot_spots import find_hot_spots, isodose_levels
from anatomyrt.planning.autoplan.patient import WATER_NAME, model_patient
from anatomyrt.planning.autoplan.planner import make_plan, plan_terms
from anatomyrt.planning.autoplan.settings import PlannerSettings
from anatomyrt.planning.case import Beam, Case
from anatomyrt.workflows.inspect import inspect_paths
from anatomyrt.workflows.planning.auto import PlanOutputs, plan_case, write_plan_report
from anatomyrt.workflows.planning.basis import planning_roles, require_current, volumes_of
from anatomyrt.workflows.planning.check import check_plan
from anatomyrt.workflows.planning.found_contours import with_found_contours
from anatomyrt.workflows.planning.match import match_cases
from anatomyrt.workflows.planning.source import ProtocolOnly
from Testing.planning.small_pelvis import GRID, blob

SBRT = """
name = "sbrt"
fractions = 5
[structures]
PTV = "GTV + 5 mm"
[targets.PTV]
dose_gy = 50
hard_limits = ["V100% >= 95%", "D99% >= 90%"]
goals = ["Dmax >= 130%", "Dmax <= 150%", "CI <= 1.15", "R50% <= 3.8", "D2cm <= 48%"]
[organs.Rectum]
goals = ["gEUD(a=8) <= 14 Gy", "CV10Gy >= 90%"]
[organs.Body]
goals = ["Dmax <= 150%"]
"""


def patient(x_mm=40, body=True, **others):
    structures = [blob("GTV", (x_mm, 0, 0), (11, 11, 11)), blob("Rectum", (30, 34, 0), (9, 9, 24))]
    structures += [blob("Body", (0, 0, 0), (90, 70, 1e4))] * body
    return Case("p", {each.name: each for each in structures} | others, position="HFS")


def roles_for(case, goals, dose_gy=50, fractions=25, more=""):
    text = f'name = "x"\nfractions = {fractions}\n[targets.GTV]\ndose_gy = {dose_gy}\n'
    protocol = parse_protocol(f"{text}goals = {json.dumps(goals)}\n{more}", "test")
    return planning_roles(case, ProtocolOnly(protocol))


def modelled(case):
    return model_patient(case, roles_for(case, ["D95% >= 95%"]), ["GTV", "Rectum"])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("goals")
    (folder / "sbrt.toml").write_text(SBRT)
    write_case_folder(folder / "case", patient())
    return folder


@pytest.fixture(scope="module")
def plan(folder):
    quiet = PlanOutputs(report=False)
    return plan_case(folder / "sbrt.toml", folder / "case", folder / "plan", outputs=quiet)


def test_every_kind_of_goal_is_met_and_the_export_agrees(folder, plan):
    assert [(str(goal), goal.achieved) for goal in plan.goals if not goal.passed] == []
    assert len(plan.goals) == 10
    assert plan.highest_gy >= 65
    checked = check_plan(folder / "sbrt.toml", folder / "plan/dicom")
    assert checked.goals_passed == 10
    assert [g.achieved for g in checked.goals] == pytest.approx(
        [g.achieved for g in plan.goals], rel=0.01
    )


def test_derived_structures_and_rings_are_exported_and_shown(folder, plan):
    exported = read_case(folder / "plan/dicom").structures
    assert {"PTV", "zRing_Near", "zRing_Far"} <= plan.made_structures.keys() <= exported.keys()
    assert exported["PTV"].volume_cc == pytest.approx(4 / 3 * np.pi * 1.6**3, rel=0.15)
    assert not exported["zRing_Near"].contains(exported["PTV"].sample(500)[0]).any()
    write_plan_report(folder / "plan", folder / "case")
    page = (folder / "plan/report.html").read_text(encoding="utf-8")
    assert all(text in page for text in ("GTV + 5 mm", "zRing_Near", "Hot spots"))
    assert "sbrt protocol: PTV 50 Gy in 5 fractions" in page


def test_a_match_notices_a_change_to_what_its_target_is_made_from(folder):
    match = match_cases(folder / "sbrt.toml", folder / "case").cases[0]
    source = ProtocolOnly(parse_protocol(SBRT, "test"))
    assert require_current(match, read_case(folder / "case"), source).names["PTV"] == "PTV"
    with pytest.raises(InputError, match="contours of GTV have changed"):
        require_current(match, replace(patient(44), id="case"))
    with pytest.raises(InputError, match="derived structures have changed"):
        require_current(match, None, ProtocolOnly(parse_protocol(SBRT.replace("5 mm", "7 mm"), "")))


@pytest.fixture
def hasty(monkeypatch):
    schedule = replace(
        delivery.STEP_AND_SHOOT,
        iterations=2,
        first_rounds=1,
        checked_rounds=(1, 2),
        extra_checks=0,
    )
    monkeypatch.setattr(delivery, "STEP_AND_SHOOT", schedule)


@pytest.mark.usefixtures("hasty")
def test_a_plan_for_the_files_own_prescription_says_how_to_get_the_protocols(folder, tmp_path):
    earlier = replace(patient(), prescription_gy={"GTV": 46}, fractions=23)
    write_case_folder(tmp_path / "case", earlier)
    quiet = PlanOutputs(report=False)
    plan = plan_case(folder / "sbrt.toml", tmp_path / "case", tmp_path / "plan", outputs=quiet)
    assert (plan.prescription_gy, plan.hard_limits_met) == ({"PTV": 46}, False)
    assert "state its dose and fractions" in plan.warnings[0]


@pytest.mark.usefixtures("hasty")
@pytest.mark.parametrize("name", ["Lung_L", "Lungs-GTV", "RLung_c00", "Poumon D"])
def test_lung_in_the_beams_is_never_taken_for_water(name):
    def planned(case):
        roles = roles_for(case, ["D95% >= 95%"])
        return make_plan(case, roles, (), roles.objectives, PlannerSettings(spacing_mm=6))

    case = patient(**{name: blob(name, (40, 0, 0), (35, 35, 35))})
    with pytest.raises(InputError, match=f"no CT, and the beams cross {name}"):
        planned(case)
    if name == "Lung_L":
        assert "0.26" in planned(with_densities(case, {name: 0.26, "GTV": 1})).assumptions[1]
        assert planned(patient(Lung_L=blob(name, (0, 0, 40), (50, 50, 10)))).highest_gy > 45


@pytest.mark.usefixtures("hasty")
def test_the_fall_off_is_fitted_to_the_beams_and_kept_for_the_export():
    """Two beams cannot reach a target through tissue at half its dose, and nine can."""
    case, settings = patient(0), PlannerSettings(spacing_mm=6)
    roles = roles_for(case, ["D95% >= 95%"])
    few, many = (
        make_plan(case, roles, beams, roles.objectives, settings).terms.fall_off
        for beams in ((Beam(90), Beam(270)), ())
    )
    assert few.low_share > 0.6
    assert many.low_share == plan_terms(case, roles, roles.objectives).fall_off.low_share


def test_a_large_stereotactic_target_gets_the_fine_grid():
    case = patient(GTV=blob("GTV", (20, 0, 0), (28, 28, 28)))
    for fractions, spacing_mm in ((5, 2), (25, 3)):
        roles = roles_for(case, ["D95% >= 95%"], 50, fractions)
        assert model_patient(case, roles, ["GTV"]).density.grid.spacing[0] == spacing_mm


@pytest.mark.usefixtures("hasty")
def test_a_plan_in_assumed_water_says_so_wherever_it_is_judged(folder, tmp_path):
    write_case_folder(tmp_path / "case", patient(body=False))
    quiet = PlanOutputs(report=False)
    plan = plan_case(folder / "sbrt.toml", tmp_path / "case", tmp_path / "plan", outputs=quiet)
    assert "assumed water" in plan.findings[0]
    assert "only indicative" in plan.warnings[0]
    assert WATER_NAME in plan.made_structures
    assert "assumed water" in check_plan(folder / "sbrt.toml", tmp_path / "plan/dicom").warnings[0]


@pytest.mark.parametrize(
    ("goals", "fractions", "ceiling_gy", "floor_gy", "is_uniform"),
    [
        (["D95% >= 95%"], 25, 54.5, 46.5, True),
        (["D95% >= 95%"], 5, 66, 46.5, False),
        (["D95% >= 95%", "Dmax <= 107%"], 5, 54.5, 46.5, True),
        (["D98% >= 80%", "Dmax <= 160%"], 25, 80, 40, False),
        (["D95% >= 95%", "Dmean >= 120%"], 25, 65.4, 46.5, False),
    ],
)
def test_the_built_in_floor_and_ceiling_allow_what_the_protocol_allows(
    goals, fractions, ceiling_gy, floor_gy, is_uniform
):
    roles = roles_for(case := patient(), goals, fractions=fractions)
    objectives = plan_terms(case, roles, roles.objectives).objectives
    assert [o.value for o in objectives if o.structure == "zNear"] == [ceiling_gy]
    assert min(o.value for o in objectives if o.metric == "Dmin") == floor_gy
    assert any(o.metric == "Duniform" for o in objectives) == is_uniform


def test_a_boost_is_taken_out_of_the_level_round_it():
    case = patient(Boost=blob("Boost", (0, 0, 0), (8, 8, 8)), GTV=blob("GTV", (0, 0, 0), (30,) * 3))
    boost = '[targets.Boost]\ndose_gy = 60\ngoals = ["D98% >= 95%"]'
    roles = roles_for(case, ["D98% >= 95%"], more=boost)
    terms = plan_terms(case, roles, roles.objectives)
    held_down = {o.structure for o in terms.objectives if o.sense != ">=" and o.value < 57}
    inside = case.structures["Boost"].sample(200)[0]
    assert "zGTV_Only" in held_down
    assert not any(terms.structures[name].contains(inside).any() for name in held_down)


def test_an_index_becomes_a_bound_on_an_isodose():
    roles = roles_for(case := patient(), ["R50% <= 4", "PCI95% >= 0.8", "HI <= 0.1"])
    cc = case.structures["GTV"].volume_cc
    (half,), (covered, treated), (low, high) = plain_goals(roles, volumes_of(case, roles)).values()
    assert (half.dose_gy, half.value) == pytest.approx((25, 4 * cc), abs=0.01)
    assert (covered.value / 100) ** 2 * cc / treated.value == pytest.approx(0.8, abs=0.01)
    assert covered.dose_gy == treated.dose_gy == 47.5
    assert (high.value - low.value) / 50 == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("x_mm", "position", "side"),
    [(40, "HFS", 1), (-40, "HFS", -1), (40, "HFP", -1), (40, "FFS", -1), (0, "HFS", 0)],
)
def test_our_beams_follow_a_lateral_target(x_mm, position, side):
    beams, _ = choose_beams(modelled(replace(patient(x_mm), position=position)), ())
    assert len(set(beams)) == 9
    assert np.sign(np.sin(np.radians([b.gantry_deg for b in beams])).sum().round(3)) == side


def test_a_protocols_beams_are_mirrored_only_for_the_other_side():
    stated = (Beam(30, 10, 20), Beam(120))
    assert choose_beams(modelled(patient(40)), stated, "left")[0] == stated
    assert choose_beams(modelled(patient(-40)), stated)[0] == stated
    mirrored, notes = choose_beams(modelled(patient(-40)), stated, "left")
    assert mirrored == (Beam(240), Beam(330, 350, 340))
    assert "on the right" in notes[0]


def test_our_beams_reach_the_target_clear_of_metal():
    model = replace(modelled(patient(0)), implants_mm=np.array([[60.0, 0, 0]]))
    assert [len(metal_in_front(model, Beam(angle))) for angle in (90, 270, 0)] == [1, 0, 0]
    assert not any(len(metal_in_front(model, beam)) for beam in choose_beams(model, ())[0])


@pytest.mark.parametrize(("x_mm", "sectors"), [([60], 2), ([-60, 60], 3)])
def test_full_arcs_are_cut_short_round_metal(x_mm, sectors):
    model, full = modelled(patient(0)), arcs_of("vmat")
    assert choose_arcs(model, full) == (full, [])
    model = replace(model, implants_mm=np.outer(x_mm, [1.0, 0, 0]))
    arcs, (note,) = choose_arcs(model, full)
    assert [arc.is_clockwise for arc in arcs] == [True, False] * sectors
    assert not any(len(metal_in_front(model, Beam(angle))) for angle in ArcLayout(arcs).gantry_deg)
    assert sum(np.ptp(arc.ends_deg) for arc in arcs[::2]) > 358 - 55 * len(x_mm)
    assert "clear of the metal" in note


def test_hot_spots_have_their_place_dose_and_volume():
    model = modelled(patient())
    grid = model.density.grid
    values = np.full(grid.shape, 20, "f4")
    for centre, gy in (((40, 0, 0), 58), ((30, 34, 0), 52), ((-40, 0, 0), 55)):
        distance = np.linalg.norm(grid.centres() - centre, axis=-1)
        values += (distance < 6) * (gy - 20 - distance / 10)
    spots = find_hot_spots(Volume(grid, values), model, 50)
    assert [(s.place, s.in_target, s.position_mm, round(s.dose_gy)) for s in spots] == [
        ("normal tissue", False, (-40, 0, 0), 55),
        ("Rectum", False, (30, 34, 0), 52),
        ("GTV", True, (40, 0, 0), 58),
    ]
    assert spots[0].volume_cc == pytest.approx(4 / 3 * np.pi * 0.6**3, rel=0.2)
    assert {52.25, 42.75} <= {*isodose_levels({"A": 55, "B": 45, "C": 55}).values()}


def chest(length_mm):
    grid = Grid.covering((-170, -130, -length_mm / 2), (170, 130, length_mm / 2), 5)
    x, y, z = np.moveaxis(grid.centres(), -1, 0)
    values = np.where((x / 150) ** 2 + (y / 110) ** 2 < 1, 20, -1000)
    values[((abs(x) - 70) / 50) ** 2 + (y / 70) ** 2 + (z / 90) ** 2 < 1] = -800
    return Case("chest", {"GTV": blob("GTV", (70, 0, 0), (8, 8, 8))}, ct=Volume(grid, values))


def test_whole_lungs_are_found_only_where_wanted_and_not_drawn():
    found = with_found_contours(case := chest(240), ["Lungs"], {})
    assert found.structures["Lungs"].volume_cc == pytest.approx(8 / 3 * np.pi * 315, rel=0.05)
    assert found.structures["Lung_L"].bounds[0][0] > 0
    assert "not drawn" in found.notes[0]
    assert with_found_contours(case, ["Rectum"], {}) is case
    drawn = replace(
        case, structures={"Lt Lung": Structure("Lt Lung", Volume(GRID, GRID.centres()[..., 0] > 0))}
    )
    assert [*with_found_contours(drawn, ["Lungs"], {}).structures] == ["Lt Lung", "External"]
    cut = with_found_contours(chest(140), ["Lungs"], {})
    assert "Lungs" not in cut.structures
    assert "whole lungs" in cut.notes[0]


def test_a_case_folder_may_list_its_contours_as_polygons(tmp_path):
    square = [(0, 0), (20, 0), (20, 10), (0, 10)]
    polygons = [[(x, y, z) for x, y in square] for z in (0, 2.5, 5, 7.5)]
    (tmp_path / "tumour-contours.json").write_text(json.dumps({"GTV": polygons}))
    assert inspect_paths(tmp_path).cases[0].structures["GTV"].volume_cc == pytest.approx(2)
    write_volume(tmp_path / "ct.nrrd", Volume(GRID, np.zeros(GRID.shape, "i2")))
    assert read_case(tmp_path).structures["GTV"].volume_cc == pytest.approx(2)
    (tmp_path / "tumour-contours.json").write_text('{"GTV": [[1, 2, 3]]}')
    with pytest.raises(InputError, match="closed polygons"):
        read_case(tmp_path)
