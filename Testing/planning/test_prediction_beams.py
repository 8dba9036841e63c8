"""The dose model's beams come from where the machine's would, however the patient lies."""

from dataclasses import replace

import numpy as np
import pytest

from anatomyrt.io.protocol_file import read_protocol
from anatomyrt.planning.case import Beam
from anatomyrt.planning.prediction.beam_angles import axial_angles_deg
from anatomyrt.planning.roles import assign_roles
from anatomyrt.workflows.planning.dose_model import description_cache, images_of
from Testing.geometry.contour_shapes import sphere
from Testing.planning.cohort import patient


def protocol(*beams, side=""):
    return replace(read_protocol("cervix"), beams=beams, beams_side=side)


@pytest.mark.parametrize(
    ("position", "angles"),
    [("", [0, 40]), ("HFS", [0, 40]), ("HFP", [180, 220]), ("FFS", [0, 320]), ("FFP", [180, 140])],
)
def test_the_beams_follow_the_patients_position(position, angles):
    assert axial_angles_deg(protocol(Beam(0), Beam(40)), position, [sphere(20)], None) == angles


@pytest.mark.parametrize(
    ("side", "body_x", "angle"),
    [("left", 260, 40), ("left", 340, 320), ("right", 260, 320), ("", 340, 40), ("left", None, 40)],
)
def test_beams_for_one_side_are_mirrored_for_a_target_on_the_other(side, body_x, angle):
    target, body = sphere(20, (300, 0, 0)), body_x and sphere(90, (body_x, 0, 0))
    assert axial_angles_deg(protocol(Beam(40), side=side), "HFS", [target], body) == [angle]


def test_a_prone_patients_rough_plan_enters_from_her_back():
    one_beam, front_and_back = protocol(Beam(0)), np.array([[0, -60.0, 0], [0, 60.0, 0]])
    for position, hotter in (("HFS", 0), ("HFP", 1)):
        case = replace(patient(0), position=position)
        images = images_of(case, assign_roles(case, one_beam), one_beam)
        assert images.beams.features(front_and_back, np.zeros(2))[0][0].argmax() == hotter


def test_cached_features_belong_to_the_beams_side():
    assert description_cache(protocol(Beam(40))) != description_cache(
        protocol(Beam(40), side="left")
    )
