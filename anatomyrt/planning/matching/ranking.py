"""Ranking a library's anatomies by the Dice of their targets after the best translation.

The anatomy-match paper, "Direct 3D anatomy registration": align the targets, then take the Dice of
the targets and of the organs at that translation.
"""

import heapq
import typing
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from anatomyrt.arrays import CPU, Array, Device
from anatomyrt.geometry.grid import Grid, Volume
from anatomyrt.planning.matching.anatomy import Anatomy
from anatomyrt.planning.matching.fast_search import Shape, best_alignments
from anatomyrt.planning.matching.fft_alignment import Alignment, MaskStacks
from anatomyrt.planning.matching.prefilter import SEARCHED_WHOLE, SHORTLIST, blurred_dice
from anatomyrt.progress import Progress, silent

TOP = 20
"""The paper keeps this many cases by target Dice, and compares their organs."""


@dataclass(frozen=True)
class Match:
    case: str
    dice: float
    shift_mm: tuple[float, ...]
    """Moves the library case onto the patient."""
    organ_dice: dict[str, float]
    """By role, for the organs that both have. Only the TOP matches are given them."""


class MaskSource(typing.Protocol):
    """Where the library's masks come from."""

    def target(self, case: str) -> Volume: ...

    def organs(self, case: str) -> dict[str, Volume]: ...

    def sketches(self, cases: Sequence[str]) -> Array: ...


class Ranker:
    """Ranks one patient after another, keeping up to SEARCHED_WHOLE prepared masks in memory."""

    def __init__(self, store: MaskSource, cases: Sequence[str], device: Device = CPU) -> None:
        self._store, self._cases, self._device = store, list(cases), device
        self._grids: dict[str, Grid] = {}
        self._organs: dict[str, dict[str, Volume]] = {}
        self._targets: dict[str, Shape] = {}
        self._stacks: tuple[list[str], MaskStacks] | None = None
        self._sketches: Array | None = None

    def prepare(self, exhaustive: bool) -> None:
        """Do now the work that does not depend on the patient."""
        if len(self._cases) > SEARCHED_WHOLE or not self._cases:
            return
        if self._device.is_gpu:
            self._organs = {case: self._store.organs(case) for case in self._cases}
            # CuPy compiles its kernels on first use.
            self._stacks_of(self._cases).align(self._mask(self._cases[0]))
        elif not exhaustive:
            for target in self._targets_of(self._cases):
                target.prepare()

    def start(self, target: Volume) -> None:
        """Set a GPU aligning the next patient's target, while the host masks her organs."""
        if self._device.is_gpu and 0 < len(self._cases) <= SEARCHED_WHOLE:
            self._stacks_of(self._cases).start(target.values)

    def rank(
        self, patient: Anatomy, cases: Sequence[str], exhaustive: bool, progress: Progress = silent
    ) -> list[Match]:
        """The TOP of `cases`, best first; all of them if `exhaustive`. Every Dice is exact."""
        query = patient.target.values
        found = (
            self._align_all(query, cases, progress) if exhaustive else self._search(query, cases)
        )
        voxels = int(np.count_nonzero(query))
        dice = {case: 2 * each.overlap / (voxels + size) for case, (each, size) in found.items()}
        order = sorted(dice, key=lambda case: (-dice[case], case))
        matches = []
        for place, case in enumerate(order if exhaustive else order[:TOP]):
            shift_mm = patient.shift_mm(self._grids[case], found[case][0].shift)
            masks = (self._organs.get(case) or self._store.organs(case)) if place < TOP else {}
            organs = patient.organ_dice(masks, shift_mm)
            matches.append(Match(case, dice[case], tuple(shift_mm.round(4).tolist()), organs))
        return matches

    def target_dice(self, target: Volume, cases: Sequence[str]) -> list[float]:
        """Of every one of `cases`, highest first."""
        shapes, voxels = self._targets_of(cases), int(np.count_nonzero(target.values))
        found = best_alignments(target.values, shapes, len(cases))
        dice = (2 * best.overlap / (voxels + shapes[i].voxels) for i, best in found.items())
        return sorted(dice, reverse=True)

    def _search(self, query: Array, cases: Sequence[str]) -> dict[str, tuple[Alignment, int]]:
        """For the TOP cases at least: the best alignment, and the voxels in the target."""
        if len(cases) > SEARCHED_WHOLE:
            if self._sketches is None:
                self._sketches = self._store.sketches(self._cases)
            estimates = dict(zip(self._cases, blurred_dice(query, self._sketches), strict=True))
            cases = heapq.nlargest(SHORTLIST, cases, key=estimates.__getitem__)
        targets = self._targets_of(cases)
        found = best_alignments(query, targets, TOP)
        return {cases[i]: (alignment, targets[i].voxels) for i, alignment in found.items()}

    def _align_all(
        self, query: Array, cases: Sequence[str], progress: Progress
    ) -> dict[str, tuple[Alignment, int]]:
        # A GPU keeps a small library whole, and aligning a few cases too many costs it little.
        aligned = (
            self._cases if self._device.is_gpu and len(self._cases) <= SEARCHED_WHOLE else cases
        )
        step = SEARCHED_WHOLE if self._device.is_gpu else TOP
        found: dict[str, tuple[Alignment, int]] = {}
        for start in range(0, len(aligned), step):
            progress(start / len(aligned), "Trying every translation")
            part = list(aligned[start : start + step])
            stacks = self._stacks_of(part)
            for case, best, voxels in zip(part, stacks.align(query), stacks.counts, strict=True):
                found[case] = best, voxels
        return {case: found[case] for case in cases}

    def _mask(self, case: str) -> Array:
        target = self._store.target(case)
        self._grids[case] = target.grid
        return target.values

    def _targets_of(self, cases: Sequence[str]) -> list[Shape]:
        if len(self._targets.keys() | cases) > SEARCHED_WHOLE:
            self._targets = {case: self._targets[case] for case in cases if case in self._targets}
        for case in cases:
            if case not in self._targets:
                self._targets[case] = Shape(self._mask(case))
        return [self._targets[case] for case in cases]

    def _stacks_of(self, cases: list[str]) -> MaskStacks:
        if self._stacks is None or self._stacks[0] != cases:
            self._stacks = cases, MaskStacks([self._mask(c) for c in cases], self._device)
        return self._stacks[1]
