import numpy as np
import pytest

from anatomyrt.io.tables import read_table, write_table
from anatomyrt.motion.forecast import Forecaster
from anatomyrt.motion.tracker.breath_timer import BreathTimer
from Testing.motion.live_cases import drift_error_mm, read_lung_traces
from Testing.motion.traces import irregular_trace


def forecasts(times, values, horizon_s=0.4):
    forecaster = Forecaster(horizon_s, values.shape[1])
    return np.array([forecaster.update(t, v) for t, v in zip(times, values, strict=True)])


def error_ratio(times, values, found, after_s=30):
    truth = np.column_stack([np.interp(times + 0.4, times, column) for column in values.T])
    scored = (times > after_s) & (times < times[-1] - 0.4)
    return np.linalg.norm((found - truth)[scored]) / np.linalg.norm((values - truth)[scored])


def test_uneven_samples_a_gap_and_a_glitch_are_forecast_well():
    times, values = irregular_trace(20, 60, rate_hz=15)
    kept = (np.random.default_rng(0).random(len(times)) > 0.3) & (np.abs(times - 12) > 2)
    times, values = times[kept], values[kept]
    values[200] += 300
    assert error_ratio(times, values, forecasts(times, values)) < 0.4


def test_a_session_days_after_the_last_is_forecast():
    times = np.arange(400) / 10
    values = np.sin(1.5 * times)[:, None]
    forecaster = Forecaster(0.4, 1)
    forecaster.extend(times[:100], values[:100])
    found = forecaster.extend(times + 3 * 24 * 3600, values)
    assert np.isfinite(found).all()
    assert error_ratio(times, values, found) < 0.1


@pytest.mark.parametrize(("rate_hz", "columns"), [(5, 3), (30, 1), (12, 8)])
def test_samples_all_at_once_are_forecast_as_they_are_one_by_one(rate_hz, columns):
    times, values = irregular_trace(24, 24, rate_hz=rate_hz)
    random = np.random.default_rng(0)
    kept = (random.random(len(times)) > 0.1) & (np.abs(times - 15) > 1.5)
    times, values = times[kept], values[kept] @ random.normal(size=(3, columns))
    live, batch = Forecaster(0.25, columns), Forecaster(0.25, columns)
    one_by_one = [live.update(t, v) for t, v in zip(times, values, strict=True)]
    assert batch.extend(times, values) == pytest.approx(np.array(one_by_one), abs=1e-7)
    assert np.array(batch.misses) == pytest.approx(np.array(live.misses), abs=1e-7)


def test_later_values_change_no_earlier_forecast():
    times, values = irregular_trace(25, 60, rate_hz=25)
    whole = Forecaster(0.4, 3).extend(times, values)
    for row in (300, 1011, 1402):
        altered = np.vstack([values[:row], 50 - values[row:]])
        assert (Forecaster(0.4, 3).extend(times, altered)[:row] == whole[:row]).all()


def test_units_and_offsets_do_not_matter():
    times, values = irregular_trace(21, 20)
    scaled = forecasts(times + 5000, values / 1000 - 490)
    assert (scaled + 490) * 1000 == pytest.approx(forecasts(times, values), abs=0.02)


def test_still_repeated_and_counting_columns():
    times = np.arange(0, 20, 0.1)
    wave = np.sin(1.5 * times)
    found = forecasts(times, np.column_stack([wave, wave, 0 * times + 3, 60 * times]))
    expected = [*[np.sin(1.5 * (times[-1] + 0.4))] * 2, 3, 60 * (times[-1] + 0.4)]
    assert found[-1] == pytest.approx(expected, abs=0.01)
    assert forecasts(times, np.zeros((len(times), 2))).tolist() == [[0, 0]] * len(times)


@pytest.fixture
def run(cli, tmp_path):
    def forecast(rows, header=("time_s", "a", "b", "c"), *options):
        write_table(tmp_path / "in.csv", header, rows)
        arguments = ["motion", "forecast", tmp_path / "in.csv", "--horizon-ms", 400, *options]
        result = cli(*arguments, "-o", tmp_path / "out.csv")
        table = read_table(tmp_path / "out.csv")
        return result, np.column_stack([table.numbers(column) for column in table.columns])

    return forecast


def test_a_row_depends_on_no_later_row(run):
    rows = np.column_stack(irregular_trace(22, 20))
    result, whole = run(rows)
    assert result["columns"] == ["a", "b", "c"]
    assert whole[:, 0] == pytest.approx(rows[:, 0])
    assert run(rows[:130])[1].tolist() == whole[:130].tolist()


def test_other_clocks_are_left_out_unless_asked_for(run):
    rows, header = [[i / 10, 100 * i, i % 3] for i in range(9)], ("time_s", "Timestamp", "a")
    assert run(rows, header)[0]["columns"] == ["a"]
    assert run(rows, header, "--column", "Timestamp")[0]["columns"] == ["Timestamp"]


def test_a_column_that_equals_the_times_is_kept(run):
    assert run([[t, t] for t in np.arange(0, 1, 0.1)], ("Time (s)", "ramp"))[0]["columns"] == [
        "ramp"
    ]


def test_lost_samples_padding_and_repeats_do_not_reach_the_forecast(run):
    rows = np.column_stack(irregular_trace(23, 15)) + np.array([0, -490, 4, 60])
    clean = run(np.delete(rows, 100, axis=0))[1]
    rows[100, 1:] = 0
    result, found = run([*rows, rows[-1], np.zeros(4)])
    assert len(result["notes"]) == 3
    assert np.delete(found, [100, -1], axis=0).tolist() == clean.tolist()
    assert found[100, 1:].tolist() == found[99, 1:].tolist()


@pytest.mark.parametrize(
    ("text", "horizon", "message"),
    [
        ("time_s,a\n0,1\n0.2,2\n0.1,3\n", 400, "line 4: time_s goes backwards"),
        ("time_s,a\n0,1\n100,2\n200,3\n", 400, "in seconds"),
        ("time_s,a\n0,1\n0.1,high\n0.2,3\n", 400, "line 3"),
        ("t,a\n0,1\n0.1,2\n", 400, "no column time_s, only t, a"),
        ("time_s,a\n0,1\n0.1,2\n", -1, "between 0 and"),
    ],
)
def test_bad_traces_are_refused(cli, tmp_path, text, horizon, message):
    (tmp_path / "in.csv").write_text(text, encoding="utf-8")
    arguments = [tmp_path / "in.csv", "--horizon-ms", horizon, "-o", tmp_path / "out.csv"]
    assert message in cli.error("motion", "forecast", *arguments)
    assert not (tmp_path / "out.csv").exists()


def test_a_real_marker_is_forecast_from_its_frame_counter(cli, tmp_path, real_data):
    trace = real_data / "skin-markers" / "201205101534-LAC-1-NO-130-6.csv"
    options = ["--time-column", "Frame", "--ticks-per-second", 60, "-o", tmp_path / "out.csv"]
    result = cli("motion", "forecast", trace, "--horizon-ms", 400, *options)
    assert result["columns"] == ["x", "y", "z"]
    assert 0.2 < result["error_ratio"] < 0.5


def test_xrays_reduce_the_error_on_real_traces(real_data):
    errors = [
        [drift_error_mm(*t, every) for every in (None, 10)] for t in read_lung_traces(real_data)
    ]
    fixed, corrected = np.mean(errors, axis=0)
    assert fixed == pytest.approx(2.2, abs=0.05)
    assert corrected < 0.92 * fixed


def test_the_period_follows_a_change_of_pace_and_depth_and_holds_through_a_pause():
    timer, seen = BreathTimer(), {}
    for t in np.arange(0, 80, 0.1):
        level = np.cos(t * np.pi / 2.5) / 2 if t < 30 else np.cos(min(t, 60) * np.pi / 1.5) / 5
        timer.update(t, level)
        seen[round(t, 1)] = timer.period_s
    assert seen[4] is None
    assert [seen[29], seen[45], seen[79]] == pytest.approx([5, 3, 3], abs=0.11)
