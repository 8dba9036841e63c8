from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import ndimage, optimize

from anatomyrt.dose.dvh.goals import Goal, Objective
from anatomyrt.dose.dvh.histogram import Dvh
from anatomyrt.dose.engine.machines import Machine
from anatomyrt.dose.engine.operator import FluenceGrid
from anatomyrt.dose.optimisation.beamlets import Beamlets
from anatomyrt.dose.optimisation.objectives import Region, Sample, Term
from anatomyrt.dose.optimisation.sequencing import sequence
from anatomyrt.dose.optimisation.solver import Solver
from anatomyrt.dose.optimisation.weight_adaptation import best_scale
from Testing.dose.penalties import total_penalty

DOSES = np.array([10, 20, 30, 40], np.float32)
REGION = Region(np.arange(4), np.ones(4))


@pytest.mark.parametrize(
    ("aim", "penalty"),
    [
        (("Dmax", "<=", 25), (5**2 + 15**2) / 4),
        (("Dmin", ">=", 15), 5**2 / 4),
        (("Duniform", "=", 25), 125),
        (("Dmean", "<=", 23), 2**2),
        (("Dmean", "<=", 10), 5 * (2 * 15 - 5)),
        (("Dmean", ">=", 28), 3**2),
        (("Dmean", "<=", 26), 0),
        (("V25Gy[%]", "<=", 25), 5**2 / 4),
        (("V15Gy[cc]", "<=", 2), 5**2 / 4),
        (("V25Gy[%]", "<=", 60), 0),
        (("D75%", ">=", 35), (5**2 + 15**2) / 4),
        (("gEUD", "<=", 25, 1, 2), (750**0.5 - 25) ** 2),
        (("gEUD", ">=", 22, 1, -1), (22 - 19.2) ** 2),
    ],
)
def test_each_objective_has_its_value_and_gradient(aim, penalty):
    term = Term.of(Objective("", *aim), REGION)
    value, gradient = term.penalty(DOSES)
    assert value == pytest.approx(penalty, rel=1e-5)
    steps = np.eye(4, dtype="f4") * 0.05
    slopes = [(term.penalty(DOSES + s)[0] - term.penalty(DOSES - s)[0]) / 0.1 for s in steps]
    assert gradient == pytest.approx(slopes, abs=2e-3)


def test_a_thin_sample_keeps_volumes_and_means():
    index = np.argwhere(np.ones((40, 40, 40)))
    ball = np.linalg.norm(index - 20, axis=1) < 8
    sample = Sample.thinned(index, 0.027, [(np.ones(len(index), bool), 2000), (ball, 1000)])
    assert len(sample.chosen) == pytest.approx(2950, rel=0.05)
    assert sample.region(ball).volume_cc == pytest.approx(0.027 * ball.sum(), rel=0.02)
    squares = (index**2).sum(axis=1)
    everything = sample.region(np.ones(len(index)))
    assert everything.dvh(squares[sample.chosen]).mean_gy == pytest.approx(squares.mean(), rel=0.02)


@pytest.fixture
def swept():
    fluence = ndimage.gaussian_filter(np.random.default_rng(1).random((2, 8, 20)), (0, 3, 1.5))
    usable = np.zeros(fluence.shape, bool)
    usable[0, 1:7, 2:], usable[1, :, :15] = True, True
    grid = FluenceGrid(np.arange(-50, 51, 5.0), np.arange(-20, 21, 5.0))
    machine = Machine("", tuple(grid.y_edges), transmission=0)
    return 100 * fluence * usable, sequence(100 * fluence * usable, usable, grid, 40, machine)


def test_a_sweep_delivers_the_fluence_with_leaves_that_only_advance(swept):
    fluence, segments = swept
    assert abs(segments.fluence() - fluence).mean() < 0.02 * fluence.mean()
    assert (segments.left_mm <= segments.right_mm).all()
    assert (np.diff([segments.left_mm, segments.right_mm], axis=2) >= 0).all()
    assert segments.jaws_mm.tolist() == [[-40, 50, -15, 15], [-50, 25, -20, 20]]


def test_segments_leak_and_have_the_right_gradients(swept):
    random = np.random.default_rng(2)
    shape = swept[1].left_mm.shape
    state = {
        "left_mm": random.uniform(-30, -10, shape),
        "right_mm": random.uniform(0, 20, shape),
        "mu": swept[1].mu,
    }
    segments = replace(swept[1], transmission=0.02, **state)
    assert segments.fluence()[0, 3, -1] == pytest.approx(0.02 * segments.mu[0].sum())
    assert segments.fluence()[0, 0].max() == 0
    slopes = random.normal(size=swept[0].shape)
    for name, gradient in zip(state, segments.gradients(slopes), strict=True):
        step = (0.5 if name == "mu" else 2.5) * np.sign(gradient)  # Half a beamlet to each side.
        more, less = (replace(segments, **{name: state[name] + s}) for s in (step, -step))
        change = np.vdot(more.fluence() - less.fluence(), slopes) / 2
        assert change == pytest.approx(np.vdot(gradient, step), rel=1e-3)


def test_rescaling_restores_coverage_but_never_past_a_hard_limit():
    dvhs = {"PTV": Dvh.of_voxels(np.full(9, 49.5), 1), "Cord": Dvh.of_voxels(np.full(9, 44.9), 1)}
    coverage, cord = Goal("PTV", "V50Gy[%]", ">=", 96, True), Goal("Cord", "Dmax", "<=", 45, True)
    assert best_scale([coverage], [dvhs]) == pytest.approx(50 / 49.5, abs=0.002)
    assert best_scale([coverage, replace(cord, hard=False)], [dvhs]) > 50 / 49.5
    assert best_scale([coverage, cord], [dvhs]) == 1


def test_the_solver_finds_the_minimum_of_the_penalties():
    random = np.random.default_rng(3)
    matrix = random.random((60, 12)).astype("f4") ** 4
    matrix[30:] /= 2
    operator = SimpleNamespace(
        forward=lambda fluence: matrix @ fluence.ravel(),
        adjoint=lambda slopes: (slopes @ matrix).reshape(1, 3, 4),
    )
    target, organ = (Region(np.arange(30) + first, np.ones(30)) for first in (0, 30))
    aims = [
        (target, "Duniform", "=", 50, 2),
        (target, "Dmin", ">=", 30, 300),
        (organ, "Dmax", "<=", 35, 50),
        (organ, "Dmean", "<=", 15, 3),
        (organ, "gEUD", "<=", 25, 10, 4),
    ]
    terms = [Term.of(Objective("", *aim), region) for region, *aim in aims]

    def penalty(weights):
        value, slopes = total_penalty(terms, matrix @ weights)
        return value, slopes @ matrix

    best = optimize.minimize(penalty, np.full(12, 20.0), jac=True, bounds=[(0, None)] * 12)
    found = Solver(terms).minimise(operator, Beamlets.uniform(np.ones((1, 3, 4), bool), 20), 1000)
    assert found.values == pytest.approx(best.x, abs=0.1)


def test_a_lowered_weight_lowers_the_force_at_once():
    still = SimpleNamespace(forward=lambda _: DOSES, adjoint=lambda _: np.zeros((1, 1, 2), "f4"))
    term, fluence = Term.of(Objective("", "Dmax", "<=", 25, 1e4), REGION), np.ones((1, 1, 2), bool)
    solver, beamlets = Solver([term]), Beamlets.uniform(fluence, 1)
    solver.minimise(still, beamlets, 40)
    before = term.forces.sum()
    term.weight /= 8
    solver.minimise(still, beamlets, 1)
    assert term.forces.sum() == pytest.approx(before / 8, rel=0.1)
