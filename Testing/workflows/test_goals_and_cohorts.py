import csv
from dataclasses import replace
from pathlib import Path

import pytest

from anatomyrt import InputError, add_cases, check_plan
from anatomyrt.io.cases.folder import write_case_folder
from anatomyrt.io.protocol_file import parse_protocol, read_protocol
from anatomyrt.planning.review import review
from anatomyrt.planning.roles import assign_roles, with_derived
from anatomyrt.planning.verdicts import headline
from anatomyrt.workflows.dvh import cohort_dvh
from anatomyrt.workflows.planning.check import check_cohort
from anatomyrt.workflows.planning.library import library_growth
from Testing.planning.cohort import ellipsoid, matched, objective, patient, renamed, with_structures

PROTOCOL = """\
name = "ours"
fractions = 25
[structures]
PTV = "CTV + 3 mm"
[targets.PTV]
dose_gy = 50
hard_limits = ["D50% >= 110% (90%)"]
goals = ["CI <= 9"]
[organs.CTV]
level = "PTV"
goals = ["D50% >= 95%"]
[organs.Rectum]
objectives = [{ aim = "V45Gy <= 45%", weight = 7 }, "Dmax <= 110%"]
[organs."Rectum - PTV"]
goals = ["Dmax <= 105%"]
[organs.SpinalCord_PRV05]
goals = ["Dmax <= 45"]
"""
BOOSTED = """\
name = "boosted"
fractions = 25
[targets.PTV60]
dose_gy = 60
aliases = ["PTV_N1", "PTV_N2"]
[targets.PTV]
dose_gy = 50
[organs."PTV - PTV60"]
level = "PTV"
goals = ["D2% <= 107%"]
[organs.Lungs]
"""


def unexpanded(seed):
    return replace(renamed(patient(seed), PTV="CTV", SpinalCord=None), prescription_gy={"CTV": 50})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cohort")
    (folder / "ours.toml").write_text(PROTOCOL)
    write_case_folder(folder / "plans" / "a", unexpanded(0))
    write_case_folder(folder / "plans" / "b", replace(unexpanded(1), dose=None))
    write_case_folder(folder / "plans" / "c", renamed(unexpanded(2), Rectum="Rektum"))
    return folder


@pytest.fixture(scope="module")
def check(folder):
    return check_plan(folder / "ours.toml", folder / "plans" / "a")


def rows_in(path):
    with Path(path).open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


def test_derived_structures_are_judged_and_one_without_its_parts_is_not(check):
    assert check.prescription_gy == {"PTV": 50}
    assert [(g.structure, g.value, g.outcome) for g in check.goals] == [
        ("PTV", 55, "variation accepted"),
        ("PTV", 9, "passed"),
        ("CTV", 47.5, "passed"),
        ("Rectum - PTV", 52.5, "passed"),
        ("SpinalCord_PRV05", 45, "not judged"),
    ]
    assert "SpinalCord_PRV05 cannot be made: no SpinalCord was found." in check.notes


def test_lungs_without_an_itv_are_judged_less_the_gtv():
    shapes = renamed(patient(0), Bladder="Lungs", Rectum=None)
    lungs, protocol = shapes.structures["Lungs"], read_protocol("lung-sbrt")
    tumour = ellipsoid("GTV", sum(lungs.bounds) / 2, (12, 12, 12))
    case = with_derived(with_structures(shapes, tumour), protocol)
    made = case.structures["Lungs-ITV"]
    assert made.definition == "Lungs - GTV"
    assert lungs.volume_cc - made.volume_cc == pytest.approx(tumour.volume_cc, rel=0.25)
    assert "There is no ITV, so Lungs-ITV leaves out only the GTV." in case.notes
    assert "Lungs-ITV" not in with_derived(shapes, protocol).structures


def test_a_hard_limit_within_its_variation_never_passes_silently(check):
    assert check.hard_limits_met
    assert headline(check).startswith("A hard limit is met only within its acceptable variation.")
    assert check.findings[0].startswith("Variation accepted: hard limit PTV D50% >= 55")


def test_a_drawn_target_is_kept_and_a_missing_one_is_asked_for():
    protocol, drawn = parse_protocol(PROTOCOL, ""), patient(0)
    once = with_derived(drawn, protocol)
    assert once.structures["PTV"] is drawn.structures["PTV"]
    assert vars(with_derived(once, protocol)) == vars(once)
    unnamed = replace(renamed(drawn, PTV="Tumour"), prescription_gy={})
    with pytest.raises(InputError, match="no CTV to make it from"):
        with_derived(unnamed, protocol)
    made = with_derived(unnamed, protocol, {"Tumour": "CTV"}).structures
    assert made["PTV"].volume_cc > 1.2 * made["Tumour"].volume_cc


@pytest.mark.parametrize(
    ("name", "asked"),
    [("Tumor_c40", False), ("Tumour_40", False), ("Node_66", True), ("GTV40", True)],
)
def test_a_number_in_a_tumours_name_is_asked_about_only_if_it_may_be_a_dose(name, asked):
    tumour = replace(ellipsoid(name, (0, 0, 0), (6, 6, 6)), kind="GTV")
    roles = assign_roles(with_structures(patient(0), tumour), parse_protocol(PROTOCOL, ""))
    assert (name in roles.unprescribed) == asked


@pytest.mark.parametrize(("name", "warned"), [("GTV_c40", False), ("GTV_40", True)])
def test_a_phase_in_a_targets_name_is_no_other_dose(name, warned):
    case = replace(renamed(patient(0), PTV=name), prescription_gy={name: 50})
    warnings = assign_roles(case, read_protocol("cervix")).warnings
    assert any("states another dose" in line for line in warnings) == warned


def test_a_level_loses_all_of_its_boosts_and_a_pair_is_made_from_its_sides():
    protocol, whole = parse_protocol(BOOSTED, ""), ellipsoid("PTV", (0, 0, 0), (24, 24, 24))
    nodes = [ellipsoid(f"PTV_N{n}", (x, 0, 0), (7, 7, 7)) for n, x in ((1, -12), (2, 12))]
    lungs = [replace(node, name=f"Lung_{side}") for node, side in zip(nodes, "LR", strict=True)]
    case = with_derived(
        with_structures(patient(0), whole, *nodes, *lungs, prescription_gy={}), protocol
    )
    boost_cc = sum(node.volume_cc for node in nodes)
    assert case.structures["PTV - PTV60"].volume_cc == pytest.approx(whole.volume_cc - boost_cc)
    assert case.structures["Lungs"].volume_cc == pytest.approx(boost_cc)
    roles = assign_roles(case, protocol)
    assert roles.prescription_gy == {"PTV_N1": 60, "PTV_N2": 60, "PTV": 50}
    assert roles.shared_gy == {"PTV - PTV60": 50}
    assert [str(goal) for goal in roles.goals] == ["D2% <= 53.5 (107% of Rx)"]


def test_a_level_stays_whole_without_the_boost_whose_margin_it_would_lose():
    whole = ellipsoid("PTV45", (0, 0, 0), (24, 24, 24))
    case = replace(patient(0), structures={"PTV45": whole}, prescription_gy={"PTV45": 45})
    made = with_derived(case, read_protocol("cervix-nodal-boost")).structures
    assert made["PTV45_Eval"].volume_cc == whole.volume_cc


def test_a_library_starts_from_derived_structures_and_review_takes_the_grammar(folder, tmp_path):
    library = tmp_path / "ours.library"
    assert library_growth(library).next[0].startswith("1 more plan:")
    added = add_cases(library, folder / "plans" / "a", folder / "ours.toml", workers=1)
    assert (added.added, library_growth(library).cases) == (["a"], 1)
    assert add_cases(library, folder / "plans" / "a", workers=1).unchanged == ["a"]
    result = review(
        matched(library, unexpanded(3)),
        overrides={"rectum V90% <": "30%", "Rectum Dmax": "5200 cGy"},
        added=["Rectum CV20Gy > 40%"],
    )
    assert result.review.overrides == {"Rectum V45Gy[%]": 30, "Rectum Dmax": 52}
    new = objective(result, "Rectum V20Gy[%]")
    assert (new["sense"], new["value"], new["weight"]) == ("<=", 60, 7)
    with pytest.raises(InputError, match="hard limit"):
        review(result, added=["PTV Dmax < 40 Gy"])
    for slip, fix in ("Rectum V40Gy >= 30%", "write <="), ("Rectum Dmax <= 105", "add the unit"):
        with pytest.raises(InputError, match=fix):
            review(result, added=[slip])


def test_a_first_release_protocols_slip_is_a_warning_and_no_stored_note(folder, tmp_path):
    file = tmp_path / "old.toml"
    file.write_text(read_protocol("cervix").text.replace("V50Gy[%] <= 50", "V50Gy[%] >= 50", 1))
    warnings = check_plan(file, folder / "plans" / "a").warnings
    assert any("Rectum: 'V50Gy[%] >= 50' asks for more dose" in each for each in warnings)
    assert not any("more dose" in n for n in assign_roles(patient(0), read_protocol(file)).notes)


def test_a_cohort_check_keeps_every_other_patient(folder, check, tmp_path):
    result = check_cohort(folder / "ours.toml", folder / "plans", tmp_path, workers=1)
    assert result["cases"][0] == check
    rows = rows_in(result.table)
    assert [row["case"] for row in rows] == [*"aaaaa", *"ccccc", "b"]
    assert float(rows[0]["achieved"]) == pytest.approx(check.goals[0].achieved)
    assert "no dose" in rows[-1]["note"]


def test_a_cohort_in_parallel_gives_each_patients_own_metrics(folder, tmp_path, cli):
    asked = ["Dmean", "V90% at most 100%"]
    result = cohort_dvh(folder / "plans", asked, ["Rectum"], tmp_path, workers=2)
    rows = [(r["case"], r["structure"], r["verdict"]) for r in rows_in(result.table)]
    assert rows[1::2] == [("a", "Rectum", "passed"), ("c", "Rektum", "passed")]
    many = cli("dvh", folder / "plans", "--metric", "Dmean", "--workers", "1")
    alone = cli("dvh", folder / "plans" / "c", "--metric", "Dmean")
    assert many["cases"][1] == alone
    assert result.cases[1].structures["Rektum"].metrics["Dmean"] == pytest.approx(
        alone["structures"]["Rektum"]["metrics"]["Dmean"]
    )


def test_a_cohort_is_not_left_unsummed_in_silence(folder, cli, tmp_path):
    (tmp_path / "unreadable").mkdir()
    paths = folder / "plans" / "a", tmp_path / "unreadable"
    assert "one patient at a time" in cli.error("dvh", *paths, "--sum")


@pytest.mark.parametrize("stated", [{"GTV": 60, "CTV": 50}, {"CTV": 50, "GTV": 60}])
def test_a_derived_ptv_takes_its_ctvs_dose_and_not_that_of_a_boost_inside(stated):
    protocol, boost = parse_protocol(PROTOCOL, ""), ellipsoid("GTV", (0, 0, 0), (6, 6, 6))
    case = with_derived(with_structures(unexpanded(0), boost, prescription_gy=stated), protocol)
    assert assign_roles(case, protocol).prescription_gy == {"PTV": 50, "GTV": 60}
