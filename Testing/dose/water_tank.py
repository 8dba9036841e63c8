"""A block of water under a vertical beam, and the scans measured in one."""

import re

import numpy as np

from anatomyrt.dose.engine.fields import Field
from anatomyrt.dose.engine.operator import FluenceGrid
from anatomyrt.geometry.grid import Grid, Volume
from Testing.dose.pencil_reference import FinePencilBeam


def tank_dose(model, side_mm, ssd_mm, off_axis_mm, depth_mm, density=1.0):
    """Gy per MU of an open square field, at points in the crossplane."""
    x, y = np.broadcast_arrays(off_axis_mm, depth_mm)
    water = Volume(
        Grid.aligned((10, 100, 100), (-198, 2, -18), 4), np.full((10, 100, 100), density)
    )
    field = Field.aimed((0, model.sad_mm - ssd_mm, 0), 0)
    edges = np.linspace(-side_mm / 2, side_mm / 2, 41)
    points = np.column_stack([x, y, np.zeros(len(x))])
    engine = FinePencilBeam(model, [field], water, points)
    return engine.dose(FluenceGrid(edges, edges), np.ones((1, 40, 40)))


def read_scans(path):
    """A PTW file's scans, as (kind, depth, positions, readings)."""
    for scan in re.split(r"BEGIN_SCAN\s+\d+", path.read_text(encoding="utf-8"))[1:]:
        depth = re.search(r"SCAN_DEPTH=(\S+)", scan)
        data = np.loadtxt(re.split("BEGIN_DATA|END_DATA", scan)[1].strip().splitlines())
        kind = re.search(r"SCAN_CURVETYPE=(\S+)", scan)[1]
        yield kind, depth and float(depth[1]), data[:, 0], data[:, 1]


def scan_agreement(model, path, side_mm, ssd_mm=900):
    """Profiles by gamma at 3% of the axis and 2 mm; the depth dose beyond 20 mm."""
    passed, found = [], {}
    for kind, depth, positions, readings in read_scans(path):
        if kind == "PDD":
            computed = tank_dose(model, side_mm, ssd_mm, 0, positions)
            computed *= np.interp(100, positions, readings) / np.interp(100, positions, computed)
            errors = 100 * abs(computed - readings)[positions >= 20]
            found["depth_dose_percent_of_maximum"] = errors.max() / readings.max()
            found["depth_dose_local_percent"] = (errors / readings[positions >= 20]).max()
            continue
        x = np.arange(-1600, 1601) / 10
        computed = tank_dose(model, side_mm, ssd_mm, x, depth)
        gaps = computed / computed[1600] - readings[:, None] / np.interp(0, positions, readings)
        passed.extend(np.hypot(gaps / 0.03, (x - positions[:, None]) / 2).min(axis=1) <= 1)
    return found | {"profile_gamma_percent": 100 * np.mean(passed)}
