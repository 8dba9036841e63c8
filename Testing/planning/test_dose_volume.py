"""The dose in every voxel: its accuracy, its uncertainty, and its agreement with the DVHs."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy import ndimage

from anatomyrt.dose.dvh import compute_dvh
from anatomyrt.errors import InputError
from anatomyrt.geometry.grid import Grid, Volume
from anatomyrt.geometry.structure import Structure
from anatomyrt.io.library import Library
from anatomyrt.planning.prediction import model as prediction
from anatomyrt.planning.prediction.features import anatomy_images
from anatomyrt.planning.review import review
from anatomyrt.planning.review.expected_dose import dose_withheld, predicted_dose
from anatomyrt.workflows.planning import dose_model
from anatomyrt.workflows.planning.dose_volume import NO_BODY, forecast_dose
from Testing.geometry.contour_shapes import sphere
from Testing.planning.cohort import GRID, build, matched, patient, renamed, with_structures
from Testing.planning.forms import outlined

X, Y, _ = np.moveaxis(GRID.centres(), -1, 0)


@cache
def with_body(seed):
    """Her dose builds up under the skin, wherever that lies, and there is none in the air."""
    case, half_width = patient(seed), np.random.default_rng(seed).uniform(22, 33)
    inside = (np.abs(X) < half_width) & (np.abs(Y) < 48)
    depth_mm = ndimage.distance_transform_edt(inside, 2)
    dose = Volume(GRID, case.dose.values * np.minimum(depth_mm / 5, 1, dtype=np.float32))
    return with_structures(case, Structure("Body", Volume(GRID, inside), "EXTERNAL"), dose=dose)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """Two of its cases have no outline."""
    bare = [renamed(with_body(seed), Body=None) for seed in (20, 21)]
    return build(tmp_path_factory.mktemp("bodies"), [*map(with_body, range(20)), *bare])


def forecast_of(library, case):
    match = matched(library, case)
    with Library.open(library) as opened:
        return forecast_dose(opened, replace(case, dose=None), match), match


def on_grid(predicted):
    images = (predicted.dose, predicted.uncertainty)
    return [image.resampled(GRID, outside=0).values for image in images]


def test_the_uncertainty_holds_and_is_wider_without_the_outline(library):
    found = {True: [], False: []}
    for case in map(with_body, range(100, 106)):
        for has_body, rows in found.items():
            given = case if has_body else renamed(case, Body=None)
            predicted = predicted_dose(*forecast_of(library, given))
            assert predicted.notes == (() if has_body else (NO_BODY,))
            dose, margin = on_grid(predicted)
            near = Volume(predicted.region.grid, predicted.region.values).sample(
                GRID.centres(), 0, 0
            )
            tissue = case.structures["Body"].shape.values
            assert not has_body or np.array_equal(near > 0, tissue)
            rows.append(np.array([np.abs(dose - case.dose.values), margin])[:, tissue & (near > 0)])
    (errors, margins), (blind, wider) = (np.hstack(rows) for rows in found.values())
    assert errors.mean() < 0.8 * blind.mean()
    assert margins.mean() < wider.mean()
    assert 0.65 < np.mean(errors <= margins) < 0.95
    assert 0.65 < np.mean(blind <= wider) < 0.95


@pytest.mark.parametrize("form", [lambda case: case, outlined])
def test_the_volume_has_the_reviewed_dvhs(library, form):
    case = form(with_body(100))
    forecast, match = forecast_of(library, case)
    best, last = match.chosen["Rectum"][0], match.ranking[10].case
    means = []
    for each in (match, review(match, {best: "poor"}, {last: "good"})):
        dose = predicted_dose(forecast, each).dose
        for name, metrics in each.predictions.items():
            dvh = compute_dvh(case.structures[name], dose)
            for metric in metrics.keys() & {"D95%", "D1%", "Dmean", "D0.1cc"}:
                assert dvh.metric(metric) == pytest.approx(metrics[metric].expected, abs=0.25)
        means.append(compute_dvh(case.structures["Rectum"], dose).mean_gy)
    assert means[0] != means[1]


def test_rejecting_every_match_withholds_the_dose(library):
    forecast, match = forecast_of(library, with_body(100))
    none_left = review(match, {each.case: "no" for each in match.evidence.candidates})
    assert (dose_withheld(match), dose_withheld(none_left)) == ([], ["Every match was rejected."])
    with pytest.raises(InputError, match="Every match"):
        predicted_dose(forecast, none_left)


def test_a_dose_further_out_than_any_plan_shows_may_be_anything(library):
    wide = Grid.aligned((12, 30, 30), (-145, -145, -55), 10)
    body = Structure("Body", Volume(wide, np.ones(wide.shape, bool)), "EXTERNAL")
    predicted = predicted_dose(*forecast_of(library, with_structures(with_body(100), body)))
    dose, margin = (each.sample([130, 0, 0]) for each in (predicted.dose, predicted.uncertainty))
    assert margin > dose >= 0


def test_a_large_library_is_not_fitted_again_for_its_own_patient(library, monkeypatch):
    monkeypatch.setattr(dose_model, "LARGE_LIBRARY", 20)
    monkeypatch.setattr(dose_model, "fit_dose_model", None)
    assert set(matched(library, with_body(3)).methods.values()) == {"model"}
    with Library.open(library) as opened:
        whole = dose_model.dose_model(opened, opened.entries())
    for model in (whole.without(["p03"]), whole.without(["p03"]).bodiless):
        assert "p03" not in model.cases
        assert [("p03" in fold) for fold in model.unseen] == [True]
    assert whole.without([fold[0] for fold in whole.unseen[:2]]) is None


def test_a_network_learns_nothing_of_the_plans_that_it_leaves_out(library, monkeypatch):
    monkeypatch.setattr(prediction, "QUICK", prediction.QUICK._replace(steps=5))
    with Library.open(library) as opened:
        plans = dose_model.descriptions(opened, [entry.id for entry in opened.entries()])
    own = plans["p03"]
    hotter = plans | {"p03": replace(own, doses=2 * own.doses, achieved=2 * own.achieved)}
    first, second = (prediction.fit_dose_model(each).without(["p03"]) for each in (plans, hotter))
    assert all(map(np.array_equal, first.networks[0], second.networks[0]))


def test_a_rough_plan_covers_the_target_and_lies_along_its_beams():
    images = anatomy_images({"PTV": sphere(25)}, {"PTV": 50}, {}, (90, 270))
    points = np.array([[0, 0, 0], [70, 0, 0], [0, 70, 0], [0, 0, 70]], float)
    centre, in_beam, beside, above = images.beams.features(points, np.zeros(4))[0][0]
    assert (centre, in_beam) == pytest.approx((1, 1), abs=0.15)
    assert max(beside, above) < 0.01
