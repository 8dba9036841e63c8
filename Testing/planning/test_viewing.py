"""What the panel's worker reads for a prediction."""

from dataclasses import replace

import numpy as np
import pytest

from anatomyrt.geometry.grid import Grid, Volume
from anatomyrt.io.cases.folder import write_case_folder
from anatomyrt.workflows.planning import viewing
from anatomyrt.workflows.planning.basis import as_matched
from anatomyrt.workflows.planning.options import CaseOptions, SearchOptions
from Testing.planning.cohort import build, patient

PROTOCOL = """
name = "with a body"
fractions = 25
targets.PTV = { dose_gy = 50, hard_limits = ["D95% >= 47.5"] }
organs.External.goals = ["Dmax <= 55"]
"""


def test_a_body_that_the_match_found_on_the_ct_is_found_again(tmp_path, monkeypatch):
    (tmp_path / "protocol.toml").write_text(PROTOCOL)
    library = build(tmp_path, [patient(0)], tmp_path / "protocol.toml")
    grid = Grid.covering((-130, -110, -50), (130, 110, 50), 5)
    x, y, _ = np.moveaxis(grid.centres(), -1, 0)
    ct = Volume(grid, np.where((x / 110) ** 2 + (y / 90) ** 2 < 1, 20, -1000).astype("i2"))
    write_case_folder(tmp_path / "p", replace(patient(1), ct=ct))

    def forecast(library, case, match, progress):
        raise LookupError(match.body in as_matched(case, match).structures)

    monkeypatch.setattr(viewing, "dose_withheld", lambda match: [])
    monkeypatch.setattr(viewing, "forecast_dose", forecast)
    paths = (tmp_path / name for name in ("p", "match", "forecast"))
    with pytest.raises(LookupError, match="True"):
        viewing.open_match(library, *paths, CaseOptions(), SearchOptions())
