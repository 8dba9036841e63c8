from dataclasses import replace

import pytest

from anatomyrt.dose.dvh import compute_dvh
from anatomyrt.errors import InputError
from anatomyrt.io.cases.folder import write_case_folder
from anatomyrt.io.protocol_file import read_protocol
from anatomyrt.planning.check import judge_plan, with_hot_regions
from anatomyrt.planning.matching.result import Prediction
from anatomyrt.planning.prediction.hot_regions import HotRegion
from anatomyrt.reports.planning import match as match_report
from anatomyrt.workflows.planning.check import check_plan
from anatomyrt.workflows.planning.options import CaseOptions
from Testing.planning.cohort import build, matched, patient, renamed, rescaled

NEW = patient(9)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return build(tmp_path_factory.mktemp("check"), map(patient, range(2)))


def test_goals_are_judged_alike_with_a_library_with_no_match_and_with_none(library, tmp_path, cli):
    case, file = tmp_path / "p09", tmp_path / "copy.toml"
    write_case_folder(case, NEW)
    file.write_text(read_protocol("cervix").text, "utf-8")
    full = check_plan(library, case)
    assert full.predictions and full.matches
    for source in (build(tmp_path, [NEW]), file, "cervix"):
        check = check_plan(source, case)
        assert (check.goals, check.hard_limits) == (full.goals, full.hard_limits)
        assert not (check.predictions or check.matches or check.deserves_adding)
        assert "only the goals are judged" in check.verdict
    text = cli.run("plan", "check", "cervix", case, "-o", tmp_path / "out").stdout
    assert text.splitlines()[-1] == f"Wrote {tmp_path / 'out' / 'report.html'}"
    assert "PTV 50 Gy in 25 fractions" in (tmp_path / "out/report.html").read_text("utf-8")


def test_a_protocol_alone_takes_names_and_finds_a_failure(tmp_path):
    write_case_folder(tmp_path / "p", renamed(rescaled(NEW, 0.8), SpinalCord="Myelon 1"))
    options = CaseOptions(names={"Myelon 1": "SpinalCord"})
    check = check_plan("cervix", tmp_path / "p", case_options=options)
    hard = {goal.structure: goal.verdict for goal in check.goals if goal.hard and not goal.passed}
    assert hard == {"PTV": "failed"}
    assert "Myelon 1" in {goal.structure for goal in check.goals}


@pytest.mark.parametrize(
    ("name", "message"), [("a.library", "no library"), ("a.toml", "no protocol")]
)
def test_a_missing_source_is_called_what_it_is(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        check_plan(tmp_path / name, tmp_path)


@pytest.mark.parametrize(
    ("offset", "verdict"),
    [(-0.04, "as predicted"), (0.04, "as predicted"), (-0.1, "worse"), (0.1, "better")],
)
def test_values_that_look_equal_are_neither_better_nor_worse(library, offset, verdict):
    match = matched(library, NEW)
    dvhs = {name: compute_dvh(NEW.structures[name], NEW.dose) for name in match.volumes_cc}
    gy = round(dvhs["Rectum"].mean_gy, 1) + offset
    band = Prediction(expected=gy, low=gy, high=gy, paper=None)
    match = replace(match, predictions={"Rectum": {"Dmean": band}, "Bladder": {}})
    check = judge_plan(NEW, "cervix", match.roles(), dvhs, match)
    assert check.predictions["Rectum"]["Dmean"].verdict == verdict


def judged(match, factor=1.0):
    dose = rescaled(NEW, factor).dose
    dvhs = {name: compute_dvh(NEW.structures[name], dose) for name in match.volumes_cc}
    roles = replace(match.roles(), goals=(), missing_goals=())
    return judge_plan(NEW, "cervix", roles, dvhs, match), dvhs


def test_a_plan_that_a_library_would_leave_out_is_no_candidate(library):
    match = replace(matched(library, NEW), objectives=[])
    assert judged(match)[0].verdict.endswith("no match has an organ dose to beat.")
    assert "Fails as a library candidate: its target's D95%" in judged(match, 1.1)[0].verdict


@pytest.mark.parametrize(("factor", "verdict"), [(1.03, "better"), (1.3, "worse")])
def test_more_coverage_is_better_only_up_to_an_overdose(library, factor, verdict):
    assert judged(matched(library, NEW), factor)[0].predictions["PTV"]["D95%"].verdict == verdict


def test_a_hot_region_in_a_ctv_is_in_no_organ(library):
    good = judged(replace(matched(library, NEW), objectives=[]))[0]
    good = replace(good, names=good.names | {"CTV": "Tumour"})
    doses = ("dose_gy", "predicted_gy", "uncertainty_gy", "excess_gy", "max_excess_gy")
    region = HotRegion(
        volume_cc=3, position_mm=(0, 0, 0), structures=["PTV", "Tumour"], **dict.fromkeys(doses, 6)
    )
    assert with_hot_regions(good, [region]).deserves_adding


@pytest.mark.parametrize("factor", [0.6, 1.4])
def test_the_report_plots_the_whole_of_a_cold_or_hot_target(library, factor, monkeypatch):
    monkeypatch.setattr(match_report.Picture, "of", lambda page, caption: page)
    match = matched(library, NEW)
    dvhs = judged(match, factor)[1]
    (page,) = match_report.band_pictures(match, dvhs)
    first, last = next(axes for axes in page.axes if axes.get_title() == "PTV").get_xlim()
    assert first < dvhs["PTV"].metric("D98%") < dvhs["PTV"].metric("Dmax") < last
