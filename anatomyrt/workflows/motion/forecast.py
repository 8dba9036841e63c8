"""Forecast a recorded trace, as a live system would have."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from anatomyrt.arrays import Array
from anatomyrt.io.recordings.trace import Trace
from anatomyrt.io.recordings.traces import TIME, read_trace
from anatomyrt.io.storage.outputs import claim_file
from anatomyrt.io.tables import write_table
from anatomyrt.motion.forecast import Forecaster
from anatomyrt.progress import Progress, silent
from anatomyrt.results import Result

LEARNING_S = 30.0
"""Our choice: the forecasts are scored after several breaths."""
ROWS_PER_STEP = 2000  # Between two reports of progress.


class ForecastResult(Result):
    """Errors are RMS distances over all columns, beside those of repeating the last sample."""

    output: str
    rows: int
    columns: list[str]
    horizon_ms: float
    rms_error: float | None
    hold_last_rms_error: float | None
    error_ratio: float | None
    notes: list[str]


def forecast(
    trace: Path,
    output: Path,
    horizon_ms: float,
    time_column: str = TIME,
    ticks_per_second: float = 1.0,
    columns: Sequence[str] = (),
    progress: Progress = silent,
) -> ForecastResult:
    """Each row written is the forecast made at its time, from the samples up to it."""
    claim = claim_file(output, "forecast", [trace])
    samples = read_trace(trace, time_column, ticks_per_second, columns)
    forecaster = Forecaster(horizon_ms / 1000, len(samples.columns))
    times, values = samples.times_s[samples.usable], samples.values[samples.usable]
    made = [np.full((1, len(samples.columns)), np.nan)]  # Empty until the first usable row.
    for start in range(0, len(times), ROWS_PER_STEP):
        progress(start / len(times), "Forecasting")
        rows = slice(start, start + ROWS_PER_STEP)
        made.append(forecaster.extend(times[rows], values[rows]))
    forecasts = np.concatenate(made)[np.cumsum(samples.usable)]
    with claim.write() as scratch:
        write_table(
            scratch, [TIME, *samples.columns], np.column_stack([samples.times_s, forecasts])
        )
    ours, held = _errors(samples, forecasts, forecaster.horizon_s)
    return ForecastResult(
        output=str(output),
        rows=len(forecasts),
        columns=list(samples.columns),
        horizon_ms=horizon_ms,
        rms_error=ours,
        hold_last_rms_error=held,
        error_ratio=ours / held if ours is not None and held else None,
        notes=list(samples.notes),
    )


def _errors(samples: Trace, forecasts: Array, horizon_s: float) -> Sequence[float | None]:
    times, values = samples.times_s[samples.usable], samples.values[samples.usable]
    scored = (times >= times[0] + LEARNING_S) & (times + horizon_s <= times[-1])
    if not scored.any():
        return None, None
    truth = np.column_stack([np.interp(times + horizon_s, times, column) for column in values.T])
    guesses = forecasts[samples.usable], values
    return [float(np.sqrt(((guess - truth)[scored] ** 2).sum(axis=1).mean())) for guess in guesses]
