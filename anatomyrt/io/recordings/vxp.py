"""Varian RPM's .vxp export: a [Header] of key=value lines, and then comma-separated [Data].

Varian publishes no specification. The units and the valid flag are as in G. C. Sharp's readrpm.m,
and the sign as in FL0WNAWAY/RPM on GitHub.
"""

from pathlib import Path

import numpy as np

from anatomyrt.errors import InputError
from anatomyrt.io.recordings.trace import Trace
from anatomyrt.io.tables import MAX_TABLE_MB, CsvTable, plain_number
from anatomyrt.io.text_files import require_at_most

VXP_TIME, VXP_COLUMN = "timestamp", "amplitude_mm"
LOST_TRACK = -1  # A flag of -2 marks irregular breathing, such as a cough, which is still real.
MAX_CELLS = 7  # In a row of a version that states no layout.
_LAYOUT = "amplitude,phase,timestamp,validflag"  # How every version's rows begin.


def read_vxp(path: Path) -> Trace:
    """In seconds, and millimetres that rise on inhaling.

    A CT signals its X-rays on the TTL input, high or low by its make. The recording starts before
    the scan, so its first value means off. If it never changes, it tells nothing.
    """
    require_at_most(path, MAX_TABLE_MB)
    lines = [line.strip().rstrip(",") for line in path.read_text("latin-1").splitlines()]
    start = lines.index("[Data]") + 1 if "[Data]" in lines else 0
    header = {key: value for key, _, value in (line.partition("=") for line in lines[:start])}
    scale = plain_number(header.get("Scale_factor", ""))
    rows = {n: line.split(",") for n, line in enumerate(lines[start:], start + 1) if line}
    if not (scale and scale > 0 and rows):
        raise InputError(f"{path.name} lacks its Scale_factor or its [Data]: export it again.")
    columns = header.get("Data_layout", _LAYOUT).split(",")
    if long := [n for n, row in rows.items() if len(row) > max(len(columns), MAX_CELLS)]:
        raise InputError(
            f"{path.name}, line {long[0]}: there are too many values. Export it again, with "
            "decimal points."
        )
    cells = tuple((*row, *[""] * len(columns)) for row in rows.values())
    table = CsvTable(path, tuple(columns), cells, tuple(rows))
    times_s = table.numbers(VXP_TIME) / 1000
    tracked = table.numbers("validflag") != LOST_TRACK
    if (backwards := np.flatnonzero(np.diff(times_s) < 0)).size:
        line = table.lines[backwards[0] + 1]
        raise InputError(f"{path.name}, line {line}: the time goes backwards. Export it again.")
    if not tracked.any():
        raise InputError(f"{path.name} never tracks the marker: give another recording.")
    ttl = (
        table.numbers("ttlin") if table.has("ttlin") and table.is_numeric("ttlin") else np.zeros(1)
    )
    scanning = ttl != ttl[0] if np.ptp(ttl) else None
    usable = tracked & (np.diff(times_s, prepend=-np.inf) > 0)
    notes = ["The RPM amplitude is read in mm and, by default, as falling on inhaling."]
    if not usable.all():
        notes.append(f"{(~usable).sum()} row(s) had lost the marker or repeat a time: not used.")
    values = -scale * table.numbers("amplitude")[:, None]
    patient_id = header.get("Patient_ID", "")
    return Trace(
        times_s,
        (VXP_COLUMN,),
        values,
        usable,
        tuple(notes),
        unit="mm",
        inhale_up=True,
        negated=True,
        scanning=scanning,
        patient_id=patient_id,
    )
