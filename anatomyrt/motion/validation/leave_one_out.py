"""Predicting phases that a model has not seen, from their skin alone.

These are the paper's intra-4DCT and inter-4DCT evaluations ("Clinical cases").
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from anatomyrt.arrays import Array
from anatomyrt.geometry.surface import Surface
from anatomyrt.motion.adaptation import adapt_to
from anatomyrt.motion.build import MIN_PHASES, fit_phases
from anatomyrt.motion.cache import in_threads
from anatomyrt.motion.correlation import VARIANTS
from anatomyrt.motion.cycle import cycle_weights, directional_fields, phase_distance
from anatomyrt.motion.model import MotionModel, Track, drawn_once
from anatomyrt.motion.propagation.phase import PreparedPhase
from anatomyrt.motion.propagation.tracks import skin_on, skin_positions, skin_template
from anatomyrt.motion.scan import PreparedScan
from anatomyrt.progress import Progress, silent, span

NO_MOTION = "No motion"
METHODS = (*VARIANTS, NO_MOTION)


@dataclass(frozen=True, eq=False)
class PhasePrediction:
    """One phase, as each variant and the no-motion baseline place it."""

    percent: float
    structures: dict[str, dict[str, Surface]]
    """By name, then by method."""
    points: dict[str, dict[str, Array]]


def leave_one_out(scan: PreparedScan, progress: Progress = silent) -> list[PhasePrediction]:
    scan.require_phases(MIN_PHASES + 1, "Validation")
    indices = range(len(scan.phases))
    return in_threads(lambda i: held_out(scan, i), indices, progress, "Holding out each phase")


def held_out(scan: PreparedScan, index: int) -> PhasePrediction:
    """Build the whole model again without one phase, then show it that phase's skin.

    So the mid-position, the templates, the directional fields and the choice of modes know
    nothing of that phase. What was contoured on it alone cannot be predicted.
    """
    phase, rest = scan.phases[index], scan.without(index)
    model, template = fit_phases(rest), skin_template(rest)
    skins = np.array([skin_on(phase, template) for phase in scan.phases])
    only_here = [name for name in phase.contours if scan.source_phases(name) == [phase]]
    return _predict(model, scan.percents, skins, index, only_here)


def on_second_scan(
    model: MotionModel, scan: PreparedScan, progress: Progress = silent
) -> list[PhasePrediction]:
    """Adapt a model to one phase of another 4DCT, then predict that 4DCT's other phases."""
    day = adaptation_phase(model, scan)
    adapted = adapt_to(model, day, scan.points_on(day), span(progress, 0, 0.6))
    template = adapted.skin.at(cycle_weights(model.percents, day.percent))
    skins = skin_positions(scan, template, span(progress, 0.6, 1))
    others = [index for index, phase in enumerate(scan.phases) if phase is not day]
    return [_predict(adapted, scan.percents, skins, index) for index in others]


def adaptation_phase(model: MotionModel, scan: PreparedScan) -> PreparedPhase:
    """Of the phases with most drawn on them, the nearest to end-exhale, which varies least."""

    def rank(phase: PreparedPhase) -> tuple[int, float]:
        drawn = len(phase.contours) + len(scan.points_on(phase))
        return -drawn, float(phase_distance(phase.percent, model.percents[model.exhale]))

    return min(scan.phases, key=rank)


def _predict(
    model: MotionModel, percents: Array, skins: Array, index: int, excluded: Collection[str] = ()
) -> PhasePrediction:
    phasic = model.patches.average(skins - model.skin.reference.vertices)
    fields = phasic[index], directional_fields(percents, phasic)[index]
    weights = {variant: model.weights(*fields, variant) for variant in VARIANTS}

    def places(track: Track) -> dict[str, Surface]:
        still = drawn_once(track) or track.reference
        return {variant: track.at(w) for variant, w in weights.items()} | {NO_MOTION: still}

    return PhasePrediction(
        float(percents[index]),
        {name: places(track) for name, track in model.structures.items() if name not in excluded},
        {
            name: {method: place.vertices[0] for method, place in places(track).items()}
            for name, track in model.points.items()
        },
    )
