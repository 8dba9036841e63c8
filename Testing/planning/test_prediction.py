from dataclasses import replace

import numpy as np
import pytest
from scipy.special import huber

from anatomyrt.dose.dvh import compute_dvh
from anatomyrt.dose.dvh.histogram import CURVE_PERCENTS
from anatomyrt.errors import InputError
from anatomyrt.geometry.grid import Grid, Volume
from anatomyrt.geometry.structure import Structure
from anatomyrt.planning.prediction import network
from anatomyrt.planning.prediction.band import ANCHOR_COUNT, Forecast
from anatomyrt.planning.prediction.features import anatomy_images, describe
from anatomyrt.planning.prediction.inputs import Inputs
from anatomyrt.planning.prediction.model import fit_dose_model, stable_sample
from anatomyrt.results import from_json, to_json
from Testing.geometry.contour_shapes import sphere

GRID = Grid.aligned((26, 46, 26), (-50, -50, -50), 4)
CENTRES = GRID.centres()


def patient(seed, gap_mm=None, radius_mm=None):
    """Dose falls off from a round target, so an organ's dose follows from its distance."""
    random = np.random.default_rng(seed)
    radius = radius_mm or random.uniform(18, 30)
    centre = (random.uniform(-8, 8), radius + (gap_mm or random.uniform(4, 30)), 0)
    distance = np.linalg.norm(CENTRES, axis=-1) - radius
    organ = np.linalg.norm(CENTRES - centre, axis=-1) < random.uniform(10, 16)
    dose = 51 * np.exp(-np.maximum(distance, 0) / random.normal(25, 1.5)) * random.normal(1, 0.01)
    target = Structure("PTV", Volume(GRID, distance < 0))
    return target, Structure("Organ", Volume(GRID, organ)), Volume(GRID, dose)


def described(target, organ, dose=None, gy=50.0):
    return describe(
        anatomy_images({"PTV": target}, {"PTV": gy}, {"Organ": organ}, (0, 120, 240)), dose
    )


@pytest.fixture(scope="module")
def library():
    return {f"p{seed}": described(*patient(seed)) for seed in range(30)}


@pytest.fixture(scope="module")
def model(library):
    return fit_dose_model(library)


def organ_band(model, description, metric="Dmean"):
    return model.forecast(description)["Organ"].corrected().band(metric)


def test_unseen_patients_are_predicted_within_a_calibrated_band(model):
    truths, bands = [], []
    for seed in range(100, 140):
        target, organ, dose = patient(seed)
        forecasts = model.forecast(described(target, organ))
        for structure in (organ, target):
            dvh, predicted = compute_dvh(structure, dose), forecasts[structure.name].corrected()
            truths.append([dvh.metric(metric) for metric in ("Dmean", "D2%")])
            bands.append([list(vars(predicted.band(m)).values()) for m in ("Dmean", "D2%")])
    truths, (expected, low, high) = np.array(truths), np.moveaxis(bands, 2, 0)
    median_error = np.abs(truths[::2] - np.median(truths[::2], axis=0)).mean()
    assert np.abs(expected - truths)[::2].mean() < median_error / 4
    assert 0.7 < ((low <= truths) & (truths <= high)).mean() < 0.95


def test_a_target_that_every_plan_covers_alike_is_predicted_exactly():
    def normalised(seed):
        target, organ, dose = patient(seed)
        values = np.where(target.shape.values, 50.5, dose.values * 0.8)
        return described(target, organ, Volume(GRID, values))

    model = fit_dose_model({f"p{seed}": normalised(seed) for seed in range(20)})
    band = model.forecast(described(*patient(100)[:2]))["PTV"].corrected().band("D95%")
    assert list(vars(band).values()) == pytest.approx([50.5] * 3, abs=0.01)


def test_a_forecast_ignores_dose_position_and_file_orientation(model):
    target, organ, dose = patient(200)
    band = organ_band(model, described(target, organ))
    planned, other = (described(target, organ, Volume(GRID, dose.values * k)) for k in (1, 2))
    assert organ_band(model, planned) == organ_band(model, other)

    def elsewhere(structure):
        flipped = structure.shape.window((slice(None, None, -1),) * 3)
        return replace(structure, shape=flipped).shifted((13.3, -71.9, 240.1))

    moved = organ_band(model, described(elsewhere(target), elsewhere(organ)))
    assert vars(moved) == pytest.approx(vars(band), abs=0.1)


def test_a_library_with_no_outlines_ignores_the_patients(model):
    target, organ, _ = patient(200)
    bare, outlined = (
        anatomy_images({"PTV": target}, {"PTV": 50}, {"Organ": organ}, (0, 120, 240), body)
        for body in (None, sphere(70))
    )
    assert organ_band(model, describe(outlined)) == organ_band(model, describe(bare))
    points = CENTRES[::5, ::5, ::5].reshape(-1, 3)
    assert np.array_equal(model.doses_at(outlined, points), model.doses_at(bare, points))


def test_doses_scale_with_the_prescription(model):
    target, organ, _ = patient(201)
    full, lower = (organ_band(model, described(target, organ, gy=gy)) for gy in (50.0, 45.0))
    assert lower.expected == pytest.approx(0.9 * full.expected)


@pytest.mark.parametrize(
    "metric", ["Dmax", "Dmin", "D0.1cc", "V20Gy[%]", "V30Gy[cc]", "CV20Gy[cc]"]
)
def test_any_metric_has_an_ordered_band(model, metric):
    band = organ_band(model, described(*patient(202)[:2]), metric)
    assert 0 <= band.low <= band.expected <= band.high


def test_matches_move_the_forecast_and_pinned_ones_more(model):
    forecast = from_json(Forecast, to_json(model.forecast(described(*patient(203)[:2]))["Organ"]))
    hotter, usual = np.full(ANCHOR_COUNT, 0.1), np.zeros(ANCHOR_COUNT)
    rejected, kept, pinned = (
        forecast.corrected(residuals, pins).band("Dmean").expected
        for residuals, pins in [([usual], ()), ([usual, hotter], ()), ([usual, hotter], [0, 1])]
    )
    assert rejected == pytest.approx(forecast.corrected().band("Dmean").expected)
    assert rejected + 0.1 < kept < pinned - 0.1


def test_a_poor_plan_has_a_large_residual_even_if_it_was_learned_from(model, library):
    target, organ, dose = patient(204)
    poor = described(target, organ, Volume(GRID, dose.values + 10))
    with_it = fit_dose_model(library | {"poor": poor})
    for each in (model, with_it):
        assert 50 * each.residuals("poor", lambda: poor)["Organ"][-1] == pytest.approx(10, abs=2.5)


def test_ids_and_order_do_not_change_the_model(model, library):
    renamed = {f"{n}": each for n, each in enumerate(reversed(library.values()))}
    assert np.array_equal(fit_dose_model(renamed).errors, model.errors)


def test_patients_beyond_the_library_are_recognised(model):
    assert model.unfamiliar(described(*patient(205)[:2])) == ()
    assert "The target is" in model.unfamiliar(described(*patient(205, radius_mm=9)[:2]))[0]
    assert "closer" in model.unfamiliar(described(*patient(205, gap_mm=-20)[:2]))[0]
    assert "further" in model.unfamiliar(described(*patient(205, gap_mm=75)[:2]))[0]


def test_tiny_distant_and_unknown_contours(model):
    organs = {"Organ": sphere(1, (0, 900, 0), 0.5), "Other": sphere(9, (30, 0, 0))}
    forecasts = model.forecast(describe(anatomy_images({"PTV": sphere(25)}, {"PTV": 50}, organs)))
    assert set(forecasts) == {"PTV", "Organ"}
    assert forecasts["PTV"].corrected().band("D50%").expected == pytest.approx(51, abs=2)
    assert np.isfinite(forecasts["Organ"].corrected().band("Dmean").expected)


def test_an_organ_beyond_the_dose_grid_is_never_learned_as_zero():
    target, organ, dose = patient(206, gap_mm=20, radius_mm=20)
    part = described(target, organ, dose.window((slice(None), slice(23), slice(None))))
    assert part.dosed.all()
    assert part.by_structure(part.doses).min() > 0.2
    beyond = described(target, organ.shifted((0, 300, 0)), dose)
    assert beyond.roles[beyond.dosed].tolist() == ["PTV"]


def test_limits_on_the_number_of_cases(library):
    with pytest.raises(InputError, match="20 plans"):
        fit_dose_model(dict(list(library.items())[:19]))
    ids = [f"p{n}" for n in range(10_000)]
    subset = stable_sample(ids)
    assert len(subset) == 400
    assert len(set(stable_sample([*ids, "new"])) - set(subset)) <= 1


def test_the_networks_gradients_match_finite_differences():
    random = np.random.default_rng(0)
    points, beams, slope = (random.normal(size=size) for size in ((5, 4), (5, 3, 6), (5, 2)))
    effort = network.Effort(1, 1, beam_widths=(4, 3), widths=(5, 4), batch_tissue=1)
    first = network._first_layers(Inputs(points, beams, points[:, 0]), effort, random)
    layers = [random.normal(size=layer.shape) for layer in first]
    gradients = network._backward(layers, network._forward(layers, points, beams), slope)
    for layer, gradient in zip(layers, gradients, strict=True):
        for index in np.ndindex(layer.shape):
            losses = []
            for step in (1e-6, -2e-6):
                layer[index] += step
                losses.append((network._forward(layers, points, beams)[-1] * slope).sum())
            layer[index] += 1e-6
            assert gradient[index] == pytest.approx((losses[0] - losses[1]) / 2e-6, abs=1e-5)


def test_the_gradient_of_the_loss_matches_finite_differences():
    random = np.random.default_rng(0)
    predicted = random.normal(0.5, 0.03, (3, 8))
    shares = random.dirichlet(np.ones(8))
    achieved = np.tile([*(0.53 - 0.0006 * CURVE_PERCENTS), 0.5], (3, 1))

    def error(differences, rounding):
        return huber(rounding, differences).sum() / rounding

    def loss(values):
        total = 0
        for row, dvh in zip(values, achieved, strict=True):
            hotter = 100 * ((row > row[:, None]) @ shares + shares / 2)
            planned = dvh[np.abs(CURVE_PERCENTS - hotter[:, None]).argmin(axis=1)]
            total += network.DVH_WEIGHT * error(row - planned, network.DVH_ROUNDING)
            total += 8 * network.MEAN_WEIGHT * error(row @ shares - dvh[-1], network.DVH_ROUNDING)
        return total

    steps = 1e-8 * np.eye(24).reshape(-1, 3, 8)
    measured = [(loss(predicted + step) - loss(predicted - step)) / 2e-8 for step in steps]
    gradient = network._dvh_gradient(predicted, shares, achieved)
    assert gradient.ravel() == pytest.approx(measured, abs=1e-5)
