"""Dose beside lung, air and bone, and the fluence of moving leaves."""

from dataclasses import replace

import numpy as np
import pytest

from anatomyrt.dose.engine.cones import point_kernels
from anatomyrt.dose.engine.delivery import ControlPoints, delivered_fluences
from anatomyrt.dose.engine.fields import Field
from anatomyrt.dose.engine.heterogeneity import Fluences
from anatomyrt.dose.engine.kernels import generic_beam
from anatomyrt.dose.engine.machines import Machine
from anatomyrt.geometry.grid import Grid, Volume
from Testing.devices import StandInGpu, gpu_or_skip
from Testing.dose.lung_slab import (
    DEPTHS_MM,
    axis_ratios,
    engine_for,
    monte_carlo_errors,
    slab,
    square,
)
from Testing.dose.pencil_reference import FinePencilBeam

ABOVE = Field.aimed((0, 0, 0), 0)
LUNG, WATER = slab(ABOVE, 5, half_width_mm=50)
LEAVES = Machine("Test", (-20, -10, 0, 10, 20), transmission=0.02, leaf_offset_mm=0.5)


def test_lung_agrees_with_monte_carlo(real_data):
    errors, tumour = monte_carlo_errors(real_data / "lung-slab")
    assert (abs(errors) <= 4).mean() >= 0.9
    assert abs(tumour).max() < 2


def test_lung_dose_depends_little_on_the_voxels_or_the_beams_angle_to_them():
    square_on = axis_ratios([30], 3, half_width_mm=50)
    for spacing_mm, angles in (2, (90,)), (3, (30, 35, 10)):
        found = axis_ratios([30], spacing_mm, angles, half_width_mm=50)
        assert found == pytest.approx(square_on, rel=0.03)


def test_bone_shields_by_its_extra_mass_and_a_wide_field_keeps_equilibrium_in_lung():
    behind = axis_ratios([30], 4, density=1.5, half_width_mm=50)[0, DEPTHS_MM == 202.5]
    before, after = generic_beam().depth_doses([202.5, 202.5 + 0.5 * 110])[0]
    assert behind == pytest.approx(after / before, rel=0.03)
    narrow, wide = axis_ratios([20, 100], 4, half_width_mm=80)[:, DEPTHS_MM == 62.5]
    assert narrow < 0.88
    assert 1 < wide < 1.1


def test_water_keeps_the_commissioned_dose_with_or_without_transport():
    (field,), inside = square(ABOVE, 40), WATER.values > 0
    pencil = FinePencilBeam(generic_beam(), [ABOVE], WATER, WATER.grid.centres(inside))
    expected = pencil.dose(field.grid, field.mu)
    speck = Volume(WATER.grid, WATER.values.copy())
    speck.values[4, -5, 4] = 0.9
    for density in WATER, speck:
        found = engine_for(density, WATER).dose([field]).values[inside]
        assert abs(found - expected).max() < 2e-4 * expected.max()


@pytest.mark.parametrize("spacing_mm", [4, (3, 4, 6)])
def test_even_kerma_gives_even_dose_whatever_the_density(spacing_mm):
    """Fano's theorem."""
    electrons, _ = point_kernels(6, 0.0047)
    axes = Grid.aligned((1, 1, 1), (0, 0, 0), spacing_mm).axes
    density = np.ones((1, 30, 30, 30), "f4")
    density[:, 12:18, 12:18, 12:18] = np.random.default_rng(0).choice([0, 0.2, 1.8], (6, 6, 6))
    weights = electrons.weights([Field.aimed((0, 0, 0), 25, 40)], axes)
    dose = electrons.dose(np.ones((1, *density.shape), "f4"), weights, density, axes, StandInGpu())
    assert dose[:, 11:19, 11:19, 11:19] == pytest.approx(1, abs=0.003)


@pytest.mark.parametrize("couch_deg", [0, 40])
def test_one_pass_for_many_fields_gives_what_each_gives_alone(couch_deg):
    fields = [Field.aimed((0, 0, 0), 19 * n, couch_deg * (n % 3)) for n in range(19)]
    groups, engine = [square(field, 30)[0] for field in fields], engine_for(LUNG, WATER)
    apart = sum(engine.dose([group]).values for group in groups)
    assert abs(engine.dose(groups).values - apart).max() < 0.015 * apart.max()


@pytest.mark.parametrize("device", [StandInGpu, gpu_or_skip])
def test_a_gpu_gives_the_same_dose(device):
    groups = [*square(ABOVE, 30), replace(square(Field.aimed((0, 0, 0), 70), 40)[0], is_arc=True)]
    expected = engine_for(LUNG, WATER).dose(groups).values
    found = engine_for(LUNG, WATER, device()).dose(groups).values
    assert abs(found - expected).max() < 1e-3 * expected.max()


def beam(mu, tips, gantry=None, jaws=(-30, 30, -15, 20)):
    """Every pair has the same tips."""
    zeros = np.zeros(len(mu))
    leaves = np.repeat(np.array(tips, float)[..., None], 4, axis=2)
    angles = zeros if gantry is None else np.array(gantry, float), zeros, zeros
    jaws = np.broadcast_to(np.array(jaws, float), (len(mu), 4))
    boundaries = np.array(LEAVES.boundaries_mm, float)
    return ControlPoints("", np.zeros(3), *angles, jaws, leaves, boundaries, np.array(mu, float))


def fluences(*beams) -> Fluences:
    (found,) = delivered_fluences(beams, LEAVES, "HFS", 1000, 2)
    return found


def test_a_sliding_window_opens_each_point_for_its_width_over_its_travel():
    found = fluences(beam([0, 100], [(-45, -36), (35, 44)]))
    assert found.mu == pytest.approx(200 * (0.02 + 0.98 * 10 / 80), rel=1e-4)
    assert (*found.grid.x_edges[[0, -1]], *found.grid.y_edges[[0, -1]]) == (-30, 30, -15, 20)


def test_leaves_that_move_with_the_beam_off_give_nothing_on_the_way():
    found = fluences(beam([0, 10, 10, 40], [(-20, -10), (-20, -10), (10, 20), (10, 20)]))
    profile = np.interp([-15.5, 0.5, 15.5], found.grid.x, found.mu[0, 0])
    assert profile == pytest.approx(1.6 + 0.98 * np.array([20, 0, 60]))


def test_a_jaw_that_moves_gives_a_wedge():
    found = fluences(beam([0, 50], [(-40, 40)] * 2, jaws=[(-30, 30, -20, 20), (-30, 30, 20, 20)]))
    assert found.mu[0, :, 30] == pytest.approx(100 * (found.grid.y + 20) / 40, abs=0.01)


def test_an_arc_spreads_its_mu_over_its_angles_and_two_that_coincide_share_fields():
    there = beam([0, 30, 30, 120], [(-40, 40)] * 4, [340, 380, 400, 440])
    back = beam([0, 40], [(-40, 40)] * 2, [20, -20])
    found = fluences(there, back)
    x, y, _ = np.transpose([field.source_mm for field in found.fields])
    assert np.degrees(np.arctan2(x, -y)) == pytest.approx(np.r_[-18:20:4, 42:80:4])
    assert found.mu[:, 0, 0] == pytest.approx([14] * 10 + [18] * 10)
