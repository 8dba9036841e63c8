"""The demo as a new user meets it: installed from a wheel, and run outside the checkout."""

import json
import re

from Testing.installed_demo import RESULT_FILE, installed_demo


def test_the_demo_runs_from_an_installed_wheel(tmp_path_factory):
    folder = installed_demo(tmp_path_factory)
    result = json.loads((folder / RESULT_FILE).read_text(encoding="utf-8"))
    errors = result["motion"]["tumour_centre_error_mm"]
    assert errors["SurMod"] < 0.5 < 3 < errors["No motion"]
    assert result["planning"]["goals_passed"] == result["planning"]["goals"]
    page = (folder / result["page"]).read_text(encoding="utf-8")
    reports = {folder / "demo" / link for link in re.findall('href="(.*?)"', page)}
    assert reports == set((folder / "demo").rglob("report.html"))
    assert len(reports) == 7
    for report in reports:
        assert "The data in this report are synthetic." in report.read_text(encoding="utf-8")
