"""The first leaf paths of arcs, cut from the fluences of a few sectors.

Leaves move only a little in one step, so an arc ends near to how it starts. Fluences are free of
that, and find first which organs to shield from where.
"""

from collections.abc import Sequence

import numpy as np

from anatomyrt.arrays import Array
from anatomyrt.dose.engine.machines import Machine
from anatomyrt.dose.engine.operator import FluenceGrid
from anatomyrt.dose.optimisation.apertures import Reach
from anatomyrt.dose.optimisation.arc_apertures import ArcApertures, ArcLayout, timely_mu
from anatomyrt.dose.optimisation.beamlets import jaws_round
from anatomyrt.dose.optimisation.sequencing import sweep_mu, swept_tips
from anatomyrt.dose.optimisation.settings import ARCS, SOLVER


class Sectors:
    """The leaves cross the targets once in each sector, and come back in the next.

    Two arcs over the same angles share each crossing: one gives its left half, one its right.
    """

    def __init__(self, layout: ArcLayout, grid: FluenceGrid, usable: Array) -> None:
        """`usable` is of the layout's fields."""
        self._layout, self._grid, self._groups = layout, grid, _paired(layout)
        self._intervals: list[Array] = []
        """Of each sector, as (arc, interval)."""
        for group in self._groups:
            own = np.array([np.r_[layout.intervals[arc]] for arc in group])
            count = np.ceil(own.shape[1] / ARCS.sector_intervals[len(group) - 1])
            self._intervals += np.array_split(own, int(count), axis=1)
        fields = [layout.fields[intervals[0]] for intervals in self._intervals]
        self.gantry_deg = np.array([layout.gantry_deg[each].mean() for each in fields])
        self.usable = np.array([usable[each].any(axis=0) for each in fields])

    def sequenced(
        self, fluence: Array, machine: Machine, fractions: int, fraction_gy: float
    ) -> ArcApertures:
        """Arcs that give about each sector's fluence. They are yet to be `scaled`."""
        layout, edges = self._layout, self._grid.x_edges
        timely = fractions * timely_mu(machine, layout.steps_deg, fraction_gy)
        tips, mu = np.zeros((2, len(timely), fluence.shape[1])), np.zeros(len(timely))
        seen = [each[used.any(axis=1)] for each, used in zip(fluence, self.usable, strict=True)]
        least = ARCS.mu_range[0] * np.mean([sweep_mu(profiles) for profiles in seen])
        for number, (intervals, profiles) in enumerate(zip(self._intervals, seen, strict=True)):
            # Detail is smoothed away to save time, but no time is saved by cutting the dose.
            peak = np.percentile(profiles.max(axis=1), SOLVER.swept_percent)
            most = max(ARCS.max_swept_load * timely[intervals].sum(), peak)
            total = min(max(sweep_mu(profiles), least), most)
            order = intervals[:, ::-1] if number % 2 else intervals
            rows = np.flatnonzero(self.usable[number].any(axis=1))
            tips[:, order.reshape(-1, 1), rows] = swept_tips(profiles, edges, total, order.size)
            mu[intervals] = total / order.size
        ends = [np.pad(tips[:, own], ((0, 0), (1, 1), (0, 0)), "edge") for own in layout.intervals]
        tips = np.concatenate([(each[:, 1:] + each[:, :-1]) / 2 for each in ends], axis=1)
        jaws = jaws_round(np.asarray(self.usable.any(axis=0)), self._grid, machine)
        reach = self._reach(jaws, machine)
        return ArcApertures(tips, mu, 1, self._grid, reach, layout, jaws, mu, mu).constrained()

    def _reach(self, jaws: Array, machine: Machine) -> Reach:
        """A pair shares out a field that is wider than the leaves' span."""
        points = self._layout.points
        low, high = (np.full((points[-1].stop, 1), jaw) for jaw in jaws[:2])
        width = max(machine.leaf_span_mm, ARCS.shared_width * (jaws[1] - jaws[0]))
        for one, other in (group for group in self._groups if len(group) == 2):
            high[points[one]] = min(jaws[1], max(jaws[0] + width, -machine.x_overtravel_mm))
            low[points[other]] = max(jaws[0], min(jaws[1] - width, machine.x_overtravel_mm))
        return Reach(low, high, machine)


def _paired(layout: ArcLayout) -> Sequence[Sequence[int]]:
    """The arcs' numbers, in twos where they pass the same angles."""
    alike: dict[bytes, list[int]] = {}
    for number, intervals in enumerate(layout.intervals):
        alike.setdefault(layout.fields[intervals].tobytes(), []).append(number)
    return [each[first : first + 2] for each in alike.values() for first in range(0, len(each), 2)]
