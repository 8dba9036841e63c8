"""A match on disk: what it rests on, who may replace it, and whom it names."""

import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pydicom
import pytest

from anatomyrt.errors import InputError
from anatomyrt.geometry.grid import Volume
from anatomyrt.io.cases.folder import write_case_folder
from anatomyrt.io.dicom.export import write_case_dicom
from anatomyrt.io.library import Library
from anatomyrt.io.match_file import read_match, write_match
from anatomyrt.io.objectives.export import SUFFIXES
from anatomyrt.io.protocol_file import parse_protocol, read_protocol
from anatomyrt.io.storage.outputs import RECEIPTS
from anatomyrt.planning.review import review
from anatomyrt.workflows.planning.check import check_plan
from anatomyrt.workflows.planning.export import export_objectives, export_review
from anatomyrt.workflows.planning.match import match_cases
from anatomyrt.workflows.planning.options import CaseOptions, ReviewOptions
from anatomyrt.workflows.planning.review import current_match, review_match
from Testing.planning.cohort import (
    GRID,
    SIB,
    build,
    ellipsoid,
    matched,
    patient,
    renamed,
    rescaled,
    with_structures,
)

NEW = patient(9)
SURNAME = "PTV Okonkwo"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("Hospital share")
    library = build(home, (renamed(patient(n), PTV=SURNAME) for n in range(4)))
    library.rename(home / "library")
    write_case_folder(home / "p09", NEW)
    match_cases(home / "library", [home / "p09"], output=home / "m")
    return home


@pytest.fixture
def here(home, tmp_path):
    return shutil.copytree(home, tmp_path / "copy")


@pytest.fixture
def quick_report(monkeypatch):
    monkeypatch.setattr("anatomyrt.reports.planning.match.band_pictures", lambda *_: [])


def as_released(folder):
    """Leave a match as the first version wrote it: no receipts and no basis."""
    new = ("basis", "scope", "assumed", "warnings", "not_applicable", "withheld")
    old = {
        key: value
        for key, value in json.loads(json.dumps(read_match(folder))).items()
        if key not in new
    }
    old["library"] = "C:\\Hospital share\\library"
    for row in old["ranking"]:
        row["names"]["PTV"] = SURNAME
    write_match(folder / "match.json", old)
    (folder / RECEIPTS).unlink()


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize(
    ("changed", "message"),
    [
        (replace(NEW, prescription_gy={"PTV": 45.0}), "PTV 45 Gy, not PTV 50 Gy"),
        (replace(NEW, prescription_gy={}, untied_gy=(45.0,)), "is 45 Gy"),
        (replace(NEW, fractions=28), "28 fractions"),
        (with_structures(NEW, patient(8).structures["Rectum"]), "contours of Rectum"),
        (renamed(NEW, Bladder=None), "no Bladder"),
        (with_structures(NEW, ellipsoid("Bowel", (0, -30, 20), (5, 5, 5))), "Bowel_Small is Bowel"),
        (with_structures(NEW, ellipsoid("PTV_5500", (0, 0, 0), (5, 5, 5))), "PTV_5500"),
    ],
)
def test_a_changed_case_is_named(here, is_old, changed, message):
    if is_old:
        as_released(here / "m")
    match = read_match(here / "m")
    assert current_match(match, NEW, here / "library")["objectives"] == match["objectives"]
    with pytest.raises(InputError, match=message):
        current_match(match, changed, here / "library")


def test_a_contour_that_only_moved_is_a_change(home):
    moved = with_structures(NEW, NEW.structures["SpinalCord"].shifted((0, -2, 0)))
    with pytest.raises(InputError, match="contours of SpinalCord"):
        current_match(read_match(home / "m"), moved, None)


def test_another_cases_match_is_called_so_but_a_renamed_case_is_accepted(home):
    match = read_match(home / "m")
    with pytest.raises(InputError, match="This match is of p09, not of p08"):
        current_match(match, patient(8), home / "library")
    assert current_match(match, replace(NEW, id="copy"), home / "library") == match


def test_the_users_prescription_holds_until_the_files_change(home):
    options = CaseOptions(prescription_gy={"PTV": 48})
    (match,) = match_cases(home / "library", [home / "p09"], case_options=options).cases
    assert current_match(match, NEW, home / "library")["prescription_gy"] == {"PTV": 48}
    with pytest.raises(InputError, match="45 Gy"):
        current_match(match, replace(NEW, prescription_gy={"PTV": 45}), None)


def test_a_changed_library_is_named(here):
    def export():
        export_objectives(here / "m", "csv", here / "o.csv", library=here / "library")

    text = read_protocol("cervix").text
    with Library.open(here / "library") as library:
        library.set_protocol(parse_protocol(f"# A remark.\n{text}", ""))
        export()
        library.set_protocol(parse_protocol(text.replace("Dmax <= 45", "Dmax <= 40"), ""))
        with pytest.raises(InputError, match="limits for SpinalCord"):
            export()
        library.remove(["p02"])
        with pytest.raises(InputError, match="no longer holds p02"):
            export()


def test_an_old_match_learns_what_cannot_be_judged(here):
    cordless = renamed(NEW, SpinalCord=None)
    write_match(here / "m/match.json", matched(here / "library", cordless))
    as_released(here / "m")
    assert "earlier version" in export_objectives(here / "m", "csv", here / "o.csv")["notes"][0]
    (warning,) = current_match(read_match(here / "m"), cordless, here / "library")["warnings"]
    assert "No SpinalCord" in warning


def test_plans_of_other_dose_levels_are_not_comparable(tmp_path):
    def boosted(seed):
        doses = {"PTV": 45.0, "Node": 55.0}
        node = ellipsoid("Node", (0, 0, 0), (6, 6, 6))
        return with_structures(rescaled(patient(seed), 1.08), node, prescription_gy=doses)

    (tmp_path / "sib.toml").write_text(SIB, "utf-8")
    for number, protocol in enumerate(("cervix", tmp_path / "sib.toml")):
        library = build(tmp_path / str(number), map(patient, range(3)), protocol)
        result = matched(library, boosted(9))
        assert "comparable to 55 and 45 Gy" in result["verdict"]
        assert result["predictions"]["Rectum"]["Dmean"]["expected"] is None
        build(tmp_path / str(number), [boosted(4)], protocol)
        assert [row["case"] for row in matched(library, boosted(9))["ranking"]] == ["p04"]
        assert matched(library, NEW)["excluded"] == {"dose levels not comparable": ["p04"]}


@pytest.mark.parametrize(
    ("key", "within", "beyond"),
    [("SpinalCord Dmax", 45, 60), ("PTV V50Gy[%]", 98, 80), ("PTV Duniform", 51, 40)],
)
def test_an_override_cannot_loosen_a_hard_limit(here, key, within, beyond):
    match = review(read_match(here / "m"), overrides={key: within})
    with pytest.raises(InputError, match="hard limit"):
        review(match, overrides={key: beyond})
    match = json.loads(json.dumps(match))
    next(row for row in match["objectives"] if row["key"] == key)["value"] = beyond
    with pytest.raises(InputError, match="hard limit"):
        export_objectives(match, "csv", here / "o.csv")


def test_a_new_match_replaces_a_match_and_never_a_review(here):
    def match():
        match_cases(here / "library", [here / "p09"], output=here / "m", report=False)

    match()
    review_match(here / "m", ReviewOptions(rejected={"p01": "prosthesis"}), report=False)
    with pytest.raises(InputError, match="reviewed match"):
        match()
    assert read_match(here / "m")["review"]["rejected"] == {"p01": "prosthesis"}


@pytest.mark.parametrize("victim", ["m/match.json", "m/report.html", "library", "p09/case.json"])
def test_an_export_replaces_only_an_export(here, victim):
    before = (here / victim).read_bytes()
    with pytest.raises(InputError, match="not replaced"):
        export_objectives(here / "m", "json", here / victim)
    assert (here / victim).read_bytes() == before


def test_a_folder_of_exports_is_refused_when_stale_or_edited(here):
    def export(case="p09"):
        export_review(here / "m", here / case, here / "out", report=False, library=here / "library")

    export()
    export()
    write_case_folder(here / "later", replace(NEW, fractions=28))
    with pytest.raises(InputError, match="28 fractions"):
        export("later")
    (here / "out/objectives.csv").write_text("hers", "utf-8")
    with pytest.raises(InputError, match="edited"):
        export()


def test_a_stored_plan_keeps_the_level_that_it_was_filed_under(home):
    with Library.open(home / "library") as library:
        filed = {"names": {"PTV55": SURNAME}, "prescription_gy": {"PTV55": 45.0}}
        entry = replace(library.entry("p00"), **filed)
    assert entry.roles(parse_protocol(SIB, "")).targets == {"PTV55": SURNAME}


def test_a_match_object_is_reviewed_in_its_folder_and_never_exported_stale(here):
    (first,) = match_cases(here / "library", here / "p09", here / "again", report=False).cases
    export_objectives(first, "csv", here / "first.csv")
    reviewed = review_match(first, ReviewOptions(rejected={"p01": "prosthesis"}), report=False)
    assert read_match(here / "again").review.rejected == {"p01": "prosthesis"}
    with pytest.raises(InputError, match="was reviewed after"):
        export_objectives(first, "csv", here / "stale.csv")
    assert export_objectives(reviewed, "csv", here / "reviewed.csv").objectives
    with pytest.raises(InputError, match="not saved"):
        review_match(match_cases(here / "library", here / "p09").cases[0])


def test_reviews_at_once_lose_no_decision(here):
    cases = ["p00", "p01", "p02"]
    changes = [ReviewOptions(rejected={case: ""}) for case in cases]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda each: review_match(here / "m", each, report=False), changes))
    assert sorted(read_match(here / "m")["review"]["rejected"]) == cases


@pytest.mark.usefixtures("quick_report")
@pytest.mark.parametrize(
    ("state", "kept", "written"),
    [
        ("released", "report-before-review.html", "report.html"),
        ("edited", "report.html", "review.html"),
        ("plan", "report.html", "review.html"),
    ],
)
def test_a_review_loses_no_report(here, state, kept, written):
    folder = here / "m"
    (folder / "report.html").write_text("hers", "utf-8")
    if state != "edited":
        as_released(folder)
    if state == "plan":
        (folder / "plan.json").write_text("{}", "utf-8")
    for reviewer in ("First", "Second"):
        review_match(folder, ReviewOptions(reviewer=reviewer))
    pages = {page.name: page.read_text("utf-8") for page in folder.glob("*.html")}
    assert pages.keys() == {kept, written}
    assert pages[kept] == "hers"
    assert "Second" in pages[written]


@pytest.mark.usefixtures("quick_report")
@pytest.mark.parametrize("is_old", [False, True])
def test_nothing_of_the_librarys_patients_or_place_is_written(here, is_old):
    if is_old:
        as_released(here / "m")
        review_match(here / "m")
    export_objectives(here / "m", "json", here / "m/o.json")
    for name in ("match.json", "report.html", "o.json"):
        text = (here / "m" / name).read_text("utf-8")
        assert "Okonkwo" not in text
        assert "Hospital share" not in text


@pytest.mark.parametrize("format", SUFFIXES)
def test_an_export_names_its_case_and_an_assumed_dose(home, tmp_path, format):
    match = matched(home / "library", replace(NEW, prescription_gy={}))
    export_objectives(match, format, tmp_path / "out")
    text = (tmp_path / "out").read_text("utf-8")
    assert "p09" in text
    assert "so the protocol's is used: PTV 50 Gy" in text


def test_a_line_follows_the_default_rule_unless_the_reviewer_objects(home, tmp_path):
    def lines(match):
        export_objectives(match, "eclipse", tmp_path / "o.xml")
        return {
            structure.get("ID"): np.array(points, float).T
            for structure in ElementTree.parse(tmp_path / "o.xml").iter("ObjectivesOneStructure")
            if (
                points := [
                    (each.findtext("Volume"), each.findtext("Dose"))
                    for each in structure.iter("Objective")
                    if each.findtext("Type") == each.findtext("Group") == "1"
                ]
            )
        }

    match = matched(home / "library", NEW)
    assert lines(match).keys() == {"Rectum", "Bladder"}
    learned = replace(match, methods=dict.fromkeys(match.methods, "model"))
    (percents, doses), band = lines(learned)["Rectum"], match.bands["Rectum"]
    low, expected = (np.interp(percents, band.volume_percent, c) for c in (band.low, band.expected))
    forced = match.evidence.overlap_dvh("Rectum").dose_to(percents)
    assert doses == pytest.approx(np.maximum((low + expected) / 2, forced), abs=0.01)
    three = [c for c in match.evidence.candidates if c.case in match.chosen["Rectum"]]
    best = np.min([c.dvhs["Rectum"].dose_to(percents) for c in three], axis=0)
    assert lines(match)["Rectum"][1] == pytest.approx(np.maximum(best, forced), abs=0.01)
    assert lines(replace(match, chosen=match.chosen | {"Rectum": []})).keys() == {"Bladder"}
    assert (np.diff(percents) < 0).all() and (np.diff(doses) >= 0).all()
    key = next(o.key for o in match.objectives if o.structure == "Rectum")
    assert lines(review(match, overrides={key: 45})).keys() == {"Bladder"}
    assert not lines(review(match, rule="protocol"))


def test_scripts_run_only_on_their_own_patient(home, tmp_path, monkeypatch):
    write_case_dicom(tmp_path / "pt", replace(NEW, ct=Volume(GRID, np.zeros(GRID.shape, np.int16))))
    for file in (tmp_path / "pt").rglob("*.dcm"):
        data = pydicom.dcmread(file)
        data.PatientName, data.PatientID = "Doe^Jane", "MRN-4711"
        data.save_as(file)
    (match,) = match_cases(home / "library", [tmp_path / "pt"])["cases"]
    exported = export_objectives(match, "raystation", tmp_path / "o.py")
    script, added = (tmp_path / "o.py").read_text("utf-8"), []
    assert not any(secret in script + json.dumps(match) for secret in ("MRN-4711", "Jane"))

    def run(patient_id):
        def add(**given):
            added.append(given)
            return SimpleNamespace(DoseFunctionParameters=SimpleNamespace())

        plan = SimpleNamespace(PlanOptimizations=[SimpleNamespace(AddOptimizationFunction=add)])
        current = {"Plan": plan, "Patient": SimpleNamespace(PatientID=patient_id)}
        monkeypatch.setitem(sys.modules, "connect", SimpleNamespace(get_current=current.get))
        exec(script, {})

    with pytest.raises(RuntimeError, match="not the open patient"):
        run("MRN-4712")
    assert not added
    run("MRN-4711")
    assert len(added) == exported.objectives + bool(match.body)

    export_objectives(match, "pinnacle", tmp_path / "o", case=tmp_path / "pt", show_name=True)
    opening = (tmp_path / "o").read_text("utf-8").split("AddObjective")[0]
    assert "Doe Jane" in opening
    assert 'MedicalRecordNumber.STRINGEQUALTO.#"#MRN-4711".THEN' in opening
    with pytest.raises(InputError, match="not the Patient ID"):
        export_objectives(match, "pinnacle", tmp_path / "o", patient_id="MRN-4712")


def test_a_check_takes_files_and_leads_with_what_did_not_pass(cli, home, tmp_path):
    files = [home / "p09" / f"{name}.nrrd" for name in ("PTV", "Rectum", "dose")]
    text = cli.run("plan", "check", home / "library", *files, "-o", tmp_path).stdout
    assert "Not every hard limit could be judged" in text.splitlines()[0]
    assert text.splitlines()[1].startswith("Not judged: hard limit SpinalCord")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert page.index("No SpinalCord was found") < page.index("<table")
    assert text.splitlines()[-1].startswith("Wrote")
    options = CaseOptions(not_applicable=["SpinalCord"])
    assert check_plan(home / "library", files, case_options=options).hard_limits_met
