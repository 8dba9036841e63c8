from dataclasses import replace

import numpy as np
import pytest

from anatomyrt.dose.dvh import compute_dvh
from anatomyrt.geometry.grid import Volume
from anatomyrt.geometry.structure import Structure
from anatomyrt.io.protocol_file import read_protocol
from anatomyrt.planning.autoplan.result import _targets
from anatomyrt.planning.roles import assign_roles
from Testing.planning.small_pelvis import GRID, patient


def test_a_plans_conformity_leaves_out_dose_beyond_the_body_as_a_goal_does():
    case = patient()
    target, body = case.structures["PTV"], case.structures["Body"]
    dose = Volume(GRID, np.where(body.mask(GRID), case.dose.values, np.float32(50)))
    dvh, roles = compute_dvh(target, dose, body), assign_roles(case, read_protocol("cervix"))
    conformity = _targets(case.structures, roles, dose, {"PTV": dvh})["PTV"]["conformity"]
    assert conformity == dvh.metric("PCI95%", 50)


def test_a_lower_targets_conformity_counts_the_boost_as_target():
    case = patient()
    whole, body = case.structures["PTV"].mask(GRID), case.structures["Body"]
    left = GRID.centres()[..., 0] > GRID.centres(whole)[:, 0].mean()
    masks = {"PTV": whole & left, "Boost": whole & ~left}
    drawn = {name: Structure(name, Volume(GRID, mask)) for name, mask in masks.items()}
    dose = Volume(GRID, np.where(whole, np.float32(94), np.float32(0)))
    roles = assign_roles(case, read_protocol("cervix"))
    roles = replace(roles, prescription_gy={"PTV": 50, "Boost": 60})
    dvhs = {name: compute_dvh(each, dose, body) for name, each in drawn.items()}
    rows = _targets(case.structures | drawn, roles, dose, dvhs)
    assert rows["PTV"]["conformity"] == pytest.approx(1, abs=0.08)
    assert rows["Boost"]["conformity"] == pytest.approx(left[whole].mean(), abs=0.08)
