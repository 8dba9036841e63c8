import numpy as np
import pytest

from anatomyrt.dose.dvh import compute_dvh
from anatomyrt.geometry.grid import Volume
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
    assert conformity == pytest.approx(dvh.metric("PCI95%", 50), rel=0.01)
