import copy
import pickle
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from anatomyrt.errors import InputError
from anatomyrt.geometry.isosurface import isosurface
from anatomyrt.io.fourdct import read_fourdct
from anatomyrt.motion.build import fit_phases
from anatomyrt.motion.estimate import TrackerSettings, default_target
from anatomyrt.motion.model import Track
from anatomyrt.motion.options import ModelOptions
from anatomyrt.motion.scan import PreparedScan
from anatomyrt.motion.tracker import (
    CAPTURE_ADVICE,
    LATE,
    OUT_OF_ORDER,
    STARTING,
    UNCERTAIN,
    XRAY_ADVICE,
    XRAY_ALARM,
    Tracker,
)
from anatomyrt.motion.tracker.drift import DriftFilter
from anatomyrt.motion.tracker.skin import monitor as skin_monitor
from anatomyrt.phantoms.thorax import Thorax
from anatomyrt.phantoms.thorax.breathing import Breathing
from Testing.motion.live_cases import exact_model, gaps_to_full_registration
from Testing.motion.toy_model import ball, centre_at, skin_at, toy_model
from Testing.motion.traces import irregular_trace

PHANTOM = Thorax.cycle(2)
BREATH = np.arange(9, 13.5, 0.1)
"""The third breath, from end-exhale."""


def follow(tracker, times, edit=lambda t, cloud: cloud, phantom=PHANTOM):
    return [tracker.update(t, edit(t, phantom.camera_frame(t, 3000))) for t in times]


def errors(estimates, phantom=PHANTOM, move=lambda centre: centre, latency_s=0):
    truth = [move(phantom.tumour_centre(e.time_s + latency_s)) for e in estimates]
    return np.linalg.norm(np.array([e.position_mm for e in estimates]) - truth, axis=1)


@cache
def _warmed():
    tracker = Tracker(exact_model())
    follow(tracker, np.arange(0, 8.95, 0.1))
    return tracker


@pytest.fixture
def tracker():
    return copy.deepcopy(_warmed())


def assert_refused(estimates, reason):
    assert reason in {e.reason for e in estimates}
    for e in estimates:
        assert (e.tracking, e.gate_open, e.surfaces, e.centres) == (False, False, {}, {})
        assert e.position_mm is None


@pytest.mark.parametrize("cycle", [2, 3, 4, 5])
def test_every_cycle_tracks_from_a_cold_start(cycle):
    phantom = Thorax.cycle(cycle)
    period = phantom.breathing.period_s
    estimates = follow(Tracker(exact_model()), np.arange(0, 2.6 * period, 0.2), phantom=phantom)
    assert all(e.tracking for e in estimates)
    assert errors(estimates, phantom).mean() < 0.5
    assert {e.gate_reason for e in estimates if e.time_s < period} == {STARTING}
    assert estimates[-1].period_s == pytest.approx(period, rel=0.06)
    assert np.abs([e.couch_shift_mm for e in estimates]).max() < 0.5


@pytest.mark.parametrize("rate_hz", [5, 30])
def test_the_sideways_loop_is_right_at_any_frame_rate(tracker, rate_hz):
    estimates = follow(tracker, np.arange(9, 12, 1 / rate_hz))
    sideways = [e.position_mm[0] - PHANTOM.tumour_centre(e.time_s)[0] for e in estimates]
    assert np.abs(sideways).max() < 0.35


def test_the_gate_opens_only_with_the_tumour_in_its_window(tracker):
    estimates = follow(tracker, BREATH)
    off = np.array([np.linalg.norm(PHANTOM.tumour_centre(t) - [-75, 15, 10]) for t in BREATH])
    opened = np.array([e.gate_open for e in estimates])
    radii = np.array([e.uncertainty_mm for e in estimates])
    assert opened[off < 2].all()
    assert opened[(off < 2.5) & (off + radii < 4)].all()
    assert not opened[off + radii > 5].any()
    assert not opened[off > 3.5].any()
    for e in estimates:
        assert e.surfaces["GTV"].centre_of_mass == pytest.approx(e.position_mm)


def test_late_repeated_and_earlier_frames_close_the_gate(tracker):
    assert not Tracker(exact_model()).gate_open(0)
    assert follow(tracker, [9.0])[0].gate_open
    assert tracker.gate_open(9.2)
    assert not tracker.gate_open(9.4)
    late, repeated, overtaken, next_one, rewound = follow(tracker, [9.4, 9.4, 9.3, 9.5, 0.0])
    assert (late.tracking, late.gate_reason) == (True, LATE)
    assert_refused([repeated, overtaken], OUT_OF_ORDER)
    assert next_one.period_s
    assert rewound.gate_reason == STARTING


def test_a_frozen_camera_closes_the_gate(tracker):
    estimates = follow(tracker, BREATH[:8], lambda t, cloud: PHANTOM.camera_frame(9, 3000))
    assert [estimates[0].gate_reason, estimates[-1].gate_reason] == ["", LATE]


def _scattered(t, cloud):
    random = np.random.default_rng(round(t * 10))
    return cloud + random.normal(0, 20, cloud.shape) * (random.random((len(cloud), 1)) < 0.3)


@pytest.mark.parametrize(
    ("edit", "limit_mm"),
    [
        (lambda t, c: c + np.random.default_rng(round(t * 10)).normal(0, 2, c.shape), 0.8),
        (_scattered, 0.5),
        (lambda t, c: c[c[:, 0] > 0], 0.6),
        (lambda t, c: c[c[:, 2] < 0], 0.6),
        (lambda t, c: c[c[:, 2] > 0], 1.5),
        (lambda t, c: c - np.outer(c[:, 0] > 0, [0, 150, 0]), 0.6),
        (lambda t, c: np.where(c[:, :1] > 0, np.nan, c).reshape(50, 60, 3), 0.6),
    ],
    ids=["noise", "outliers", "right hidden", "chest hidden", "belly hidden", "gantry", "no depth"],
)
def test_poor_views_still_track_within_their_uncertainty(tracker, edit, limit_mm):
    estimates = follow(tracker, BREATH, edit)
    assert all(e.tracking for e in estimates)
    assert errors(estimates).mean() < limit_mm
    assert np.mean(errors(estimates) < [e.uncertainty_mm for e in estimates]) > 0.9


def test_dropped_frames_and_a_huge_one(tracker):
    estimates = follow(tracker, BREATH[np.random.default_rng(1).random(len(BREATH)) > 0.5])
    estimates.append(tracker.update(13.5, PHANTOM.camera_frame(13.5, 500_000)))
    assert errors(estimates).max() < 1


def test_a_camera_transform_is_applied_and_must_be_rigid():
    matrix = np.eye(4)
    matrix[:3] = np.c_[Rotation.from_rotvec([1, 0.4, -2]).as_matrix(), [300, -1500, 40]]
    tracker = Tracker(exact_model(), TrackerSettings(camera_to_patient=matrix))
    estimates = follow(tracker, BREATH[:10], lambda t, c: (c - matrix[:3, 3]) @ matrix[:3, :3])
    assert errors(estimates).max() < 1
    for wrong in (matrix.T, np.diag([-1.0, 1, 1, 1]), np.diag([2.0, 2, 2, 1]), np.eye(3)):
        with pytest.raises(InputError, match="camera transform"):
            TrackerSettings(camera_to_patient=wrong)


@pytest.mark.parametrize(
    ("shift", "pitch"), [([0, -5, 0], 0), ([0, 0, 6], 0), ([4, 3, -3], 0), ([0, 0, 0], 1.5)]
)
def test_a_couch_move_is_not_taken_for_a_breath(tracker, shift, pitch):
    def move(points):
        return Rotation.from_euler("x", pitch, degrees=True).apply(points) + shift

    estimates = follow(tracker, BREATH, lambda t, cloud: move(cloud))
    assert_refused(estimates[:4], skin_monitor.SHIFTING)
    assert errors(estimates[7:], move=move).mean() < 0.5
    assert estimates[-1].couch_shift_mm == pytest.approx(shift, abs=0.6)
    assert estimates[-1].couch_turn_degrees == pytest.approx([pitch, 0, 0], abs=0.15)
    assert pitch or not estimates[-1].gate_open


def test_a_barrel_chest_that_hides_a_slide_does_not_invent_one():
    tracker, random = Tracker(toy_model()), np.random.default_rng(0)
    for time_s in np.arange(0, 6, 0.1):
        shift = np.array([5.0 * (time_s > 3), 0, 0])
        skin = skin_at(25 * time_s, side=50).vertices
        estimate = tracker.update(time_s, skin + random.normal(shift, 0.5, skin.shape))
        if not 3 < time_s < 3.7:
            assert estimate.couch_shift_mm == pytest.approx(shift, abs=0.6)
            assert estimate.position_mm[2] == pytest.approx(centre_at(25 * time_s)[2], abs=1)


@pytest.mark.parametrize("percents", [[0, 10, 20, 50, 80, 90], [0, 30, 40, 50, 60, 70]])
def test_inhale_is_told_from_exhale_when_the_phases_are_uneven(percents):
    model = toy_model(np.array(percents, float))
    lungs = np.array([ball(100 + np.cos(p * np.pi / 50)).vertices for p in percents])
    lung = Track.through(ball(), lungs, model.percents, model.skin.sources)
    tracker = Tracker(replace(model, structures=model.structures | {"Lung_L": lung}))
    assert tracker.update(0, skin_at(0, side=50)).level == pytest.approx(1, abs=0.05)


def test_a_patient_who_fills_little_of_the_frame(tracker):
    room = np.random.default_rng(0).uniform(400, 2000, (90_000, 3))
    estimates = follow(tracker, BREATH[:5], lambda t, cloud: np.vstack([room, cloud]))
    assert errors(estimates).max() < 1


def _bulge(t, cloud):
    return cloud - np.outer(np.exp(-(cloud[:, 0] ** 2 + cloud[:, 2] ** 2) / 5000), [0, 4, 0])


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (_bulge, skin_monitor.UNLIKE),
        (lambda t, c: c - np.outer(c[:, 2] < 0, [0, 5, 0]), skin_monitor.UNLIKE),
        (lambda t, c: c + np.array([0, 0, 25]), skin_monitor.SHIFTED),
        (lambda t, c: c[c[:, 0] > 140], skin_monitor.HIDDEN),
        (lambda t, c: c / 1000, skin_monitor.HIDDEN),
        (lambda t, c: c[:0], skin_monitor.HIDDEN),
        (lambda t, c: PHANTOM.camera_frame(t + 2.25, 3000), skin_monitor.SUDDEN),
    ],
    ids=["bulge", "blanket", "large shift", "sliver", "metres", "empty", "cough"],
)
def test_what_the_model_has_not_seen_is_refused_until_it_passes(tracker, edit, reason):
    assert_refused(follow(tracker, BREATH[:4], edit), reason)
    assert errors(follow(tracker, BREATH[4:])[14:]).max() < 1


def test_a_far_deeper_breath_is_refused(tracker):
    deep = Thorax(Breathing(4.5, 30))
    assert_refused(follow(tracker, BREATH, phantom=deep)[17:29], skin_monitor.TOO_DEEP)


def test_irregular_breathing_is_forecast_within_its_uncertainty(monkeypatch):
    monkeypatch.setattr(DriftFilter, "covariance", lambda *_: 0)  # The phantom does not drift.
    times, values = irregular_trace(30, noise_mm=0)
    phantom = Thorax(Breathing.from_trace(times, values[:, 2], 10))
    tracker = Tracker(exact_model(), TrackerSettings(latency_s=0.3))
    estimates = follow(tracker, times[:400], phantom=phantom)[150:]
    missed = errors(estimates, phantom, latency_s=0.3)
    held = [
        np.linalg.norm(phantom.tumour_centre(t + 0.3) - phantom.tumour_centre(t)) for t in times
    ]
    radii = [e.uncertainty_mm for e in estimates]
    assert missed.mean() < 0.5 * np.mean(held[150:400])
    assert np.mean(missed < radii) > 0.9
    assert np.median(radii) < 4 * np.median(missed)


def test_xrays_correct_a_drift_that_the_skin_does_not_show(tracker):
    drifted = replace(PHANTOM, baseline_mm=(1, -2, 3))
    for time_s in (5.05, 6.5, 8):
        tracker.observe(time_s, drifted.tumour_centre(time_s))
    assert all(check.used for check in tracker.xrays)
    estimates = follow(tracker, BREATH)
    assert errors(estimates, drifted).mean() < 0.5
    assert not any(e.gate_open for e in estimates[:3])
    assert not tracker.observe(99, drifted.tumour_centre(99))
    with pytest.raises(InputError, match="LPS"):
        tracker.observe(10, drifted.tumour_centre(10) * [-1, -1, 1])


def _xray(tracker, time_s, off_mm):
    return tracker.observe(time_s, PHANTOM.tumour_centre(time_s) + np.array([0, 0, off_mm]))


def test_a_lone_xray_outlier_moves_nothing_and_closes_the_gate_until_the_next(tracker):
    assert follow(tracker, [9.0])[0].gate_open
    assert not _xray(tracker, 8.5, 20)
    assert not _xray(tracker, 8.5, 20)  # The same image again is no second opinion.
    assert not tracker.gate_open(9.05)
    held = follow(tracker, BREATH[1:4])
    assert {(e.gate_reason, e.advice) for e in held} == {(XRAY_ALARM, XRAY_ADVICE)}
    assert errors(held).max() < 0.5
    assert min(e.uncertainty_mm for e in held) > 20
    assert not _xray(tracker, 9.1, -10)
    assert _xray(tracker, 9.2, 0)
    assert [(c.alarm, c.used) for c in tracker.xrays] == [(True, False)] * 3 + [(False, True)]
    assert [c.residual_mm for c in tracker.xrays] == pytest.approx([20, 20, 10, 0], abs=0.5)
    assert follow(tracker, BREATH[4:5])[0].gate_open


def test_two_xrays_that_agree_move_the_target(tracker):
    assert [_xray(tracker, 7, 20), _xray(tracker, 8.5, 20.5)] == [False, True]
    estimates = follow(tracker, BREATH[:5])
    assert errors(estimates, move=lambda centre: centre + np.array([0, 0, 20])).max() < 1
    assert max(e.uncertainty_mm for e in estimates) < 3
    assert [(c.alarm, c.used) for c in tracker.xrays] == [(True, True)] * 2


def test_the_radius_grows_with_the_time_since_imaging(tracker):
    later = follow(tracker, 900 + BREATH[:8])
    assert (later[-1].gate_reason, later[-1].advice) == (UNCERTAIN, CAPTURE_ADVICE)
    assert later[-1].uncertainty_mm == pytest.approx(2.8 * 0.7 * 15**0.5, rel=0.15)
    assert _xray(tracker, later[-1].time_s, 0)
    assert follow(tracker, 900 + BREATH[8:9])[0].uncertainty_mm < 3


def test_the_quick_fit_agrees_with_full_registration():
    assert gaps_to_full_registration(exact_model(), Thorax.cycle(3)).mean() < 0.4


def test_memory_does_not_grow(monkeypatch):
    monkeypatch.setattr("anatomyrt.motion.tracker.XRAY_DELAY_S", 30)
    monkeypatch.setattr("anatomyrt.motion.forecast.MAX_EXAMPLES", 50)
    tracker = Tracker(exact_model(), TrackerSettings(latency_s=0.2))
    frames, sizes = [PHANTOM.camera_frame(i / 4, 600) for i in range(18)], []
    for i in range(18 * 20):
        assert tracker.update(i / 4, frames[i % 18]).tracking
        if i in (18 * 10 - 1, 18 * 20 - 1):
            sizes.append(len(pickle.dumps(tracker)))
    assert sizes[1] - sizes[0] < 500


def test_the_target_is_never_guessed_between_two_tumours():
    model = exact_model()
    tumour = model.structures["GTV"]
    assert default_target(replace(model, structures={"Heart": tumour, "gtv_1": tumour})) == "gtv_1"
    drawn = {"Lungs-GTV": tumour, "Tumor": tumour}
    assert default_target(replace(model, structures=drawn)) == "Tumor"
    with pytest.raises(InputError, match="GTV1, GTV2"):
        Tracker(replace(model, structures={"GTV1": tumour, "GTV2": tumour}))


def test_a_real_patient_is_tracked_from_the_raw_skin_of_each_phase(real_data):
    fourdct = read_fourdct(real_data / "popi" / "4dct")
    rows = np.loadtxt(real_data / "popi" / "landmarks.csv", delimiter=",", skiprows=1)
    points = {f"{n:g}": {r[0]: r[2:] for r in rows[rows[:, 1] == n]} for n in set(rows[:, 1])}
    tracker = Tracker(
        fit_phases(PreparedScan.of(fourdct, ModelOptions(points=points, vertices=600)))
    )
    skins = [isosurface(phase.ct, -500) for phase in fourdct.phases]
    missed, levels = [], {}
    for i in range(30):
        estimate = tracker.update(0.4 * i, skins[i % 10])
        assert estimate.tracking
        levels[i % 10 * 10] = estimate.level
        missed += [estimate.centres[name] - at[i % 10 * 10] for name, at in points.items()]
    assert np.linalg.norm(missed, axis=1).mean() < 1.3
    assert [levels[10], levels[60]] == pytest.approx([1, 0], abs=0.2)
