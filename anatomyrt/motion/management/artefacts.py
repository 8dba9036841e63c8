"""Sorting artefacts: seams at which a phase passes from one state of the breath to another.

On every slice, each pair of phases differs by some amount. In a sound scan, neighbouring slices
agree on that table. Where a phase was filled from the wrong moment, its row jumps. Where a couch
position caught a deeper or shallower breath, the whole table's scale does.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from anatomyrt.arrays import Array
from anatomyrt.geometry.grid import Volume
from anatomyrt.geometry.structure import Structure, joint_bounds
from anatomyrt.motion.cache import in_threads
from anatomyrt.motion.fourdct import FourDCT, Phase
from anatomyrt.motion.model import Track
from anatomyrt.motion.results import AT_TARGET, Artefact
from anatomyrt.motion.scan import PreparedScan
from anatomyrt.motion.segmentation.downsampling import block_mean
from anatomyrt.motion.targets import is_target

MIN_PHASES, MIN_SLICES = 4, 4
"""With fewer, no majority can single one out."""
# Our settings, from POPI and the phantom. Each limit lies just above what they reach when sound.
PIXEL_MM, WINDOW_HU, NOISE_HU = 4.0, (-1000, 300), 10.0
MAX_JUMP, MAX_SHARED_JUMP = 0.16, 0.4
"""Of a phase's row, as a share of the mean difference: beyond the median row's, and in all."""
MAX_TURN = 0.07
"""What renumbering all the phases may take off the rows' jumps, with ten phases or more."""
MAX_DEPTH_STEP, MAX_DEPTH_SDS = 0.1, 5.0
"""Of the logarithm of the breath's depth; and the same in the scan's own standard deviations."""
STILL_MM2 = 2000.0
"""Jumps count for less on a slice where only about this much moves."""
SEAM_MM = 5.0
"""Helical scans blend a seam over about two slices."""
MAX_SLAB_MM = 85.0
"""Two couch positions of a 40 mm detector."""
USUAL_MOTION_MM = 10.0
"""Our allowance round a target that is drawn, and has not been followed."""


@dataclass(frozen=True, eq=False)
class _Seam:
    phase: int
    slice: int
    """The index of the slice above it."""
    strength: float
    jumps: Array
    """(slices - 1, n): the measure that jumped here, from every slice to the next."""


def can_be_checked(phases: Sequence[Phase]) -> bool:
    return len(phases) >= MIN_PHASES and phases[0].ct.grid.shape[0] >= MIN_SLICES


def find_artefacts(phases: Sequence[Phase]) -> list[Artefact]:
    """The seams of every phase, strongest first. A slab within the scan has one at each end."""
    grid = phases[0].ct.grid
    if not can_be_checked(phases):
        return []
    coarse = in_threads(lambda phase: _smoothed(phase.ct), phases)
    stack = np.stack([ct.values.reshape(grid.shape[0], -1) for ct in coarse], axis=1)
    floor = STILL_MM2 / coarse[0].grid.spacing[:2].prod()
    tables, step = _differences(stack), grid.spacing[2]
    seams = _phase_seams(stack, tables, floor, step)
    explained = {seam.slice + near for seam in seams for near in (-1, 0, 1)}
    seams += [seam for seam in _depth_seams(stack) if seam.slice not in explained]
    middle = (np.array(grid.shape[:0:-1]) - 1) / 2
    faces = grid.to_world([(*middle, k - 0.5) for k in range(len(stack) + 1)])[:, 2]
    found = [
        Artefact(
            phase=phases[seam.phase].percent,
            z_mm=float(faces[seam.slice]),
            slice=seam.slice + 1,
            slab_mm=sorted(faces[[seam.slice, _other_end(seam, seams, step)]].tolist()),
            strength=seam.strength,
        )
        for seam in seams
    ]
    return sorted(found, key=lambda artefact: -artefact.strength)


def at_targets(
    artefacts: Sequence[Artefact], heights_mm: Mapping[str, tuple[float, float]]
) -> list[Artefact]:
    """Each with the targets whose range of z it meets. Those that meet one come first."""

    def met(artefact: Artefact) -> list[str]:
        low, high = artefact.slab_mm[0] - SEAM_MM, artefact.slab_mm[1] + SEAM_MM
        return [name for name, (bottom, top) in heights_mm.items() if low < top and bottom < high]

    return sorted((replace(a, targets=met(a)) for a in artefacts), key=lambda a: not a.targets)


def drawn_heights(fourdct: FourDCT) -> dict[str, tuple[float, float]]:
    """The range of z that each target may reach, from every image that it is drawn on."""
    drawn: dict[str, list[Structure]] = {}
    for contours in (fourdct.on_average, *(phase.structures for phase in fourdct.phases)):
        for name, structure in contours.items():
            if structure.volume_cc > 0 and is_target(name, structure.kind):
                drawn.setdefault(name, []).append(structure)
    boxes = {name: joint_bounds(structures) for name, structures in drawn.items()}
    return {
        name: (low[2] - USUAL_MOTION_MM, high[2] + USUAL_MOTION_MM)
        for name, (low, high) in boxes.items()
    }


def scan_artefacts(scan: PreparedScan, tracks: Mapping[str, Track]) -> list[Artefact]:
    """The scan's artefacts, against the whole path of each target among the tracks."""
    heights = {}
    for name in (name for name in scan.targets.followed if name in tracks):
        z = tracks[name].reference.vertices[:, 2] + tracks[name].displacements[..., 2]
        heights[name] = float(z.min()), float(z.max())
    return at_targets(find_artefacts([phase.original for phase in scan.phases]), heights)


def artefact_notes(artefacts: Sequence[Artefact]) -> list[str]:
    """One for those at a target, and one for the rest. They belong before every other note."""
    notes = []
    if near := [artefact for artefact in artefacts if artefact.targets]:
        names = ", ".join(dict.fromkeys(name for artefact in near for name in artefact.targets))
        notes.append(
            f"{AT_TARGET} {names}, on {_places(near)}. The target's shape and motion may be wrong: "
            "check those phases, and sort or scan again."
        )
    if others := [artefact for artefact in artefacts if not artefact.targets]:
        notes.append(f"Sorting artefact on {_places(others)}.")
    return notes


def _places(artefacts: Sequence[Artefact]) -> str:
    phases: dict[tuple[float, ...], set[float]] = {}
    for artefact in artefacts:
        phases.setdefault(tuple(sorted({*artefact.slab_mm})), set()).add(artefact.phase)
    return "; ".join(
        f"phase {', '.join(f'{p:g}%' for p in sorted(percents))} "
        f"at z = {' to '.join(f'{z:z.1f}' for z in ends)} mm"
        for ends, percents in sorted(phases.items())
    )


def _smoothed(ct: Volume) -> Volume:
    """Within each slice only, so that a seam stays sharp."""
    ct = block_mean(ct, [*np.round(PIXEL_MM / ct.grid.spacing[:2]), 1])
    sigma = 0, *(PIXEL_MM / ct.grid.spacing[1::-1])
    return Volume(ct.grid, ndimage.gaussian_filter(ct.values.clip(*WINDOW_HU), sigma))


def _differences(stack: Array) -> Array:
    """(slices, phases, phases), from (slices, phases, pixels).

    Every moving pixel counts alike. Otherwise the diaphragm, as it enters a slice, would decide.
    """
    products = np.empty((len(stack), stack.shape[1], stack.shape[1]))
    for k, phases in enumerate(stack):
        changes = phases - phases.mean(axis=0)
        changes /= np.sqrt(np.square(changes).mean(axis=0) + NOISE_HU**2)
        products[k] = changes @ changes.T
    own = np.einsum("kii->ki", products)
    return np.asarray(np.sqrt((own[:, :, None] + own[:, None] - 2 * products).clip(0)))


def _jumps(below: Array, above: Array, floor: float) -> Array:
    """(seams, phases, other phases): how the tables change, apart from their scale."""
    count = below.shape[1]
    others = ~np.eye(count, dtype=bool)
    below, above = below[:, others], above[:, others]
    scale = np.sqrt(np.median((above + 1) / (below + 1), axis=1, keepdims=True))
    size = np.sqrt((below * above).mean(axis=1, keepdims=True) + floor)
    return np.asarray((above / scale - below * scale) / size).reshape(-1, count, count - 1)


def _strengths(below: Array, above: Array, floor: float) -> Array:
    """(seams, phases), where 1 is the limit."""
    sizes = np.sqrt((_jumps(below, above, floor) ** 2).mean(axis=2))
    beyond = sizes - np.median(sizes, axis=1, keepdims=True)
    return np.asarray(np.maximum(beyond / MAX_JUMP, sizes / MAX_SHARED_JUMP))


def _turn_strengths(below: Array, above: Array, floor: float) -> Array:
    """(seams,): how much better the tables agree if every phase above is renumbered in turn."""
    turned = (np.roll(above, (n, n), (1, 2)) for n in range(above.shape[1]))
    sizes = np.array([np.sqrt((_jumps(below, t, floor) ** 2).mean(axis=(1, 2))) for t in turned])
    return np.asarray((sizes[0] - sizes.min(axis=0)) / MAX_TURN * min(len(sizes) / 10, 1) ** 0.5)


def _phase_seams(stack: Array, tables: Array, floor: float, slice_mm: float) -> list[_Seam]:
    lag = int(np.clip(round(SEAM_MM / slice_mm), 1, len(stack) - 1))
    below, above = tables[:-lag], tables[lag:]
    strongest, turns = (
        _strengths(below, above, floor).max(axis=1),
        _turn_strengths(below, above, floor),
    )
    jumps, found = _jumps(tables[:-1], tables[1:], floor), []
    for k in np.flatnonzero(np.maximum(strongest, turns) > 1).tolist():
        wrong = _wrong_phases(stack[[k, k + lag]], floor)
        if turns[k] > 1 and not 0 < len(wrong) <= stack.shape[1] / 2:
            wrong = dict.fromkeys(range(stack.shape[1]), float(turns[k]))
        for j, strength in wrong.items():
            parts = jumps[k : k + lag, j]
            found.append(
                _Seam(j, k + int((parts @ parts.sum(0)).argmax()) + 1, strength, jumps[:, j])
            )
    seams: list[_Seam] = []
    for seam in sorted(found, key=lambda seam: -seam.strength):
        near = (
            s.slice for s in seams if s.phase == seam.phase and abs(s.slice - seam.slice) <= lag
        )
        if not any(seam.jumps[k - 1] @ seam.jumps[seam.slice - 1] > 0 for k in near):
            seams.append(seam)
    return seams


def _wrong_phases(pair: Array, floor: float) -> dict[int, float]:
    """The fewest phases without which two slices agree, each with its strength."""
    count = pair.shape[1]

    def strengths(without: Collection[int]) -> dict[int, float]:
        kept = [j for j in range(count) if j not in without]
        tables = _differences(pair[:, kept])
        return dict(zip(kept, _strengths(tables[:1], tables[1:], floor)[0].tolist(), strict=True))

    # A wrong phase moves the others' rows too, so each is taken out before the next is judged.
    wrong: dict[int, float] = {}
    while count - len(wrong) >= MIN_PHASES and max((left := strengths(wrong)).values()) > 1:
        worst = max(left, key=left.__getitem__)
        wrong[worst] = left[worst]
    # Several that are wrong alike can make a sound one look the worst. They are usually in a row.
    for length in range(2, len(wrong) + 1):
        runs = [[(first + n) % count for n in range(length)] for first in range(count)]
        rest, run = min((max(strengths(run).values()), run) for run in runs)
        if rest <= min(1, max(strengths(wrong).values())) or (rest <= 1 and length < len(wrong)):
            return dict.fromkeys(run, max(wrong.values()))
    return wrong


def _depth_seams(stack: Array) -> Iterator[_Seam]:
    """Where the breath's depth steps: on the phases whose slices part most."""
    swings = stack.std(axis=1)
    moving = np.minimum(swings[:-1], swings[1:]) ** 2
    moving /= moving + NOISE_HU**2
    ratios = np.diff(np.log(swings + NOISE_HU / 3), axis=0)
    steps = (moving * ratios).sum(axis=1) / (moving.sum(axis=1) + 1)
    around = np.pad(steps, 1, mode="reflect")
    spikes = steps - np.median([around[:-2], steps, around[2:]], axis=0)
    # The steps' standard deviation, from the median size of their differences.
    scatter = 1.48 * np.median(np.abs(np.diff(steps))) / np.sqrt(2)
    strengths = np.abs(spikes) / max(MAX_DEPTH_STEP, MAX_DEPTH_SDS * scatter)

    def parting(k: int) -> Array:
        gaps = (stack[k + 1] - stack[k]) ** 2
        return np.asarray(gaps / (gaps.mean(axis=0) + NOISE_HU**2) @ moving[k] / moving[k].sum())

    for k in (1 + np.flatnonzero(strengths[1:-1] > 1)).tolist():
        excess = parting(k) - (parting(k - 1) + parting(k + 1)) / 2
        excess -= np.quantile(excess, 0.25)
        for j in np.flatnonzero(excess >= excess.max() / 2).tolist():
            yield _Seam(j, k + 1, float(strengths[k]), spikes[:, None])


def _other_end(seam: _Seam, seams: Sequence[_Seam], slice_mm: float) -> int:
    """The slice below which its jump is undone; or its own, if none is near."""
    jump = seam.jumps[seam.slice - 1]
    undone = -(seam.jumps @ jump) / (jump @ jump + 1e-12)
    found = {other.slice for other in seams if other.phase == seam.phase}
    gaps = {k: abs(k - seam.slice) * slice_mm for k in range(1, len(undone) + 1)}
    ends = [
        k for k in gaps if gaps[k] <= MAX_SLAB_MM and undone[k - 1] > (0 if k in found else 0.5)
    ]
    return min(ends, key=lambda k: (k not in found, gaps[k]), default=seam.slice)
