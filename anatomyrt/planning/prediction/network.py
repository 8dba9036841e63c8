"""A small neural network from a point's features to its dose, trained to get DVHs right too.

Two layers, shared by all beams, read each beam's view of the point. Their mean over the beams joins
the point's own features, and further layers give the dose and the size of its likely error. Doses
are shares of the highest prescription. The settings were chosen by cross-validation within the
OpenKBP library.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from anatomyrt.arrays import Array
from anatomyrt.dose.dvh.histogram import CURVE_PERCENTS
from anatomyrt.planning.prediction.features import CHUNK, LIBRARY_DRAWS, Description
from anatomyrt.planning.prediction.inputs import MAX_INPUT, Inputs, Scaling
from anatomyrt.planning.prediction.points import POINT_SHARES, POINTS

BEAM_LAYERS = 2
OUTPUT_SCALE, USUAL_ERROR = 0.25, 0.03
"""The typical size of what the network adds to the rough guess, and of its error."""
BATCH_STRUCTURES, BATCH_POINTS = 24, 16
LEARNING_RATE, MATRIX_RATE, WEIGHT_DECAY, WARM_UP_STEPS = 0.004, 0.01, 0.2, 40
HIDDEN_BODY_SHARE = 0.15
"""Of the points in training, so that one network also serves a patient with no body outline."""
DVH_WEIGHT, MEAN_WEIGHT, SPREAD_WEIGHT = 0.5, 0.2, 0.1
"""Of the errors in a DVH, a mean dose and a point's likely error. A point's dose has 1."""
ACTIVATION_ROUNDING, DVH_ROUNDING, POINT_ROUNDING = 0.15, 0.015, 0.02
"""Round the corners of the activation and of the absolute errors (Huber's loss). With sharp ones,
training is chaotic, and a tiny change in a small library moves a prediction by 0.5 Gy."""
_INPUT_STEP = np.float32(MAX_INPUT / 127)

Layers = list[Array]
"""For each, a matrix whose last row is the bias."""


class Effort(NamedTuple):
    """How much is spent on learning."""

    networks: int
    steps: int
    beam_widths: tuple[int, int]
    widths: tuple[int, ...]
    batch_tissue: int
    noise: float = 0.0
    """Added to the points' inputs in training, as a standard deviation. Without it a large
    network recognises each library patient by them, and learns her plan's quirks."""


@dataclass(frozen=True, eq=False)
class Examples:
    """All the points of a library, with their inputs in a byte each."""

    inputs: Inputs
    doses: Array
    starts: Array
    """Each plan's first point, and lastly the number of points."""
    tissue_starts: Array
    structure_plans: Array
    """This and the next two have a row for each structure that has a dose."""
    structure_starts: Array
    achieved: Array

    @classmethod
    def of(cls, plans: Sequence[Description], scaling: Scaling, with_body: bool) -> Self:
        starts = np.cumsum([0, *(len(plan.doses) for plan in plans)])
        whole = Inputs(
            np.empty((starts[-1], scaling.points.shape[1] + 1), np.int8),
            np.empty((starts[-1], *plans[0].beam_codes.shape[1:]), np.int8),
            np.empty(starts[-1], np.float32),
        )
        rows = []
        for number, plan in enumerate(plans):
            own = slice(starts[number], starts[number + 1])
            inputs = scaling.inputs(plan.samples(), plan.roles, with_body and plan.has_body)
            whole.points[own] = np.rint(inputs.points / _INPUT_STEP)
            whole.beams[own] = np.rint(inputs.beams / _INPUT_STEP)
            whole.guess[own] = inputs.guess
            firsts = own.start + plan.in_field.shape[1] * np.flatnonzero(plan.dosed)
            rows += [(number, first) for first in firsts]
        owners, structure_starts = np.array(rows).T
        return cls(
            whole,
            np.concatenate([plan.doses for plan in plans]),
            starts,
            starts[:-1] + [plan.in_field.size for plan in plans],
            owners,
            structure_starts,
            np.concatenate([plan.achieved[plan.dosed] for plan in plans]),
        )

    def at(self, index: Array | slice) -> Inputs:
        points, beams, guess = (part[index] for part in self.inputs)
        return Inputs(points * _INPUT_STEP, beams * _INPUT_STEP, guess)


def predict(networks: Sequence[Layers], inputs: Inputs) -> Array:
    """(2, point): the networks' mean dose, and their mean likely error."""
    outputs = np.zeros((len(inputs.guess), 2), np.float32)
    for first in range(0, len(outputs), CHUNK // 2):
        part = slice(first, first + CHUNK // 2)
        for layers in networks:
            outputs[part] += _forward(layers, inputs.points[part], inputs.beams[part])[-1]
    doses, spreads = _read_out(outputs / len(networks), inputs.guess)
    return np.array([doses.clip(0), spreads])


def dvhs_of(doses: Array) -> Array:
    """From (structure, point): the dose to each of `CURVE_PERCENTS`, and then the mean dose."""
    draws = doses.reshape(-1, POINTS)
    order, colder = _ranked(draws, POINT_SHARES)
    curves = [
        np.interp(1 - CURVE_PERCENTS / 100, shares, values[rising])
        for shares, values, rising in zip(colder, draws, order, strict=True)
    ]
    dvhs = np.column_stack([curves, draws @ POINT_SHARES])
    return np.asarray(dvhs.reshape(len(doses), -1, dvhs.shape[1]).mean(axis=1))


def train(examples: Examples, seen: Array, effort: Effort, seed: int) -> Layers:
    """The layers that fit the plans that are marked as `seen`."""
    random = np.random.default_rng(seed)
    layers = _first_layers(examples.inputs, effort, random)
    momenta, variances = ([np.zeros_like(layer) for layer in layers] for _ in range(2))
    rows = np.flatnonzero(seen[examples.structure_plans])
    tissue_counts = examples.starts[1:] - examples.tissue_starts
    plans = np.flatnonzero(seen & (tissue_counts > 0))
    stride, in_structures = POINTS // BATCH_POINTS, BATCH_STRUCTURES * BATCH_POINTS
    # Drawn once, since drawing it for each step would take a tenth of the time.
    shape = 4 * (in_structures + effort.batch_tissue), examples.inputs.points.shape[1]
    (noise_random,) = random.spawn(1)
    noise = effort.noise * noise_random.standard_normal(shape, np.float32)
    for step in range(effort.steps):
        # A few structures, each by a few points spread from its coldest part to its hottest.
        batch = random.choice(rows, BATCH_STRUCTURES)
        strata = np.arange(0, POINTS, stride) + random.integers(stride, size=BATCH_POINTS)
        draws = random.integers(LIBRARY_DRAWS, size=(BATCH_STRUCTURES, BATCH_POINTS))
        index = (examples.structure_starts[batch, None] + strata + POINTS * draws).ravel()
        whose = random.choice(plans, effort.batch_tissue if len(plans) else 0)
        within = (random.random(len(whose)) * tissue_counts[whose]).astype(int)
        index = np.r_[index, examples.tissue_starts[whose] + within]
        inputs = examples.at(index)
        inputs.points[:] += noise[noise_random.integers(len(noise) - len(index)) :][: len(index)]
        chances = np.r_[random.random(len(batch)).repeat(BATCH_POINTS), random.random(len(whose))]
        inputs.hide_body(chances < HIDDEN_BODY_SHARE)

        activations = _forward(layers, inputs.points, inputs.beams)
        doses, spreads = _read_out(activations[-1], inputs.guess)
        errors, shares = doses - examples.doses[index], POINT_SHARES[strata]
        by_dose = _huber_slope(errors, POINT_ROUNDING)
        by_dose[:in_structures] += _dvh_gradient(
            doses[:in_structures].reshape(draws.shape),
            shares / shares.sum(),
            examples.achieved[batch],
        ).ravel()
        # The likelihood of Laplace's distribution, held back where one error is very large.
        by_spread = SPREAD_WEIGHT * np.maximum(1 - np.abs(errors) / spreads, -4)
        slope = np.column_stack([by_dose, by_spread]) / len(index)
        gradients = _backward(layers, activations, slope)

        pace = min((step + 1) / WARM_UP_STEPS, 1 - step / effort.steps)
        for parts in zip(layers, gradients, momenta, variances, strict=True):
            _update(*parts, step, pace)
    return layers


def _first_layers(inputs: Inputs, effort: Effort, random: np.random.Generator) -> Layers:
    joined = inputs.points.shape[1] + effort.beam_widths[-1]
    shapes = [
        *pairwise([inputs.beams.shape[2], *effort.beam_widths]),
        *pairwise([joined, *effort.widths, 2]),
    ]
    gains = [1.2] * BEAM_LAYERS + [0.6] + [1.2] * (len(effort.widths) - 1) + [0.1]
    layers = []
    for (count, width), gain in zip(shapes, gains, strict=True):
        weights = random.normal(0, gain / math.sqrt(count), (count, width))
        layers.append(np.vstack([weights, np.zeros(width)], dtype=np.float32))
    return layers


def _update(
    layer: Array, gradient: Array, momentum: Array, variance: Array, step: int, pace: float
) -> None:
    """Hidden matrices by Muon (Jordan et al. 2024), and the rest by AdamW."""
    momentum += 0.1 * (gradient - momentum)  # Adam's betas are 0.9 and 0.99.
    variance += 0.01 * (gradient * gradient - variance)
    is_hidden = layer.shape[1] > 2
    rest = slice(-1 if is_hidden else 0, None)
    rate = pace * LEARNING_RATE * math.sqrt(1 - 0.99 ** (step + 1))
    layer[rest] *= 1 - pace * LEARNING_RATE * WEIGHT_DECAY
    layer[rest] -= rate * momentum[rest] / (np.sqrt(variance[rest]) + 1e-7)
    if is_hidden:
        direction = 0.9 * momentum[:-1] + 0.1 * gradient[:-1]
        direction /= np.linalg.norm(direction) + 1e-12
        for _ in range(5):  # Newton and Schulz's iteration brings its singular values near 1.
            square = direction.T @ direction
            direction = 3.4445 * direction + direction @ (2.0315 * square @ square - 4.775 * square)
        layer[:-1] *= 1 - pace * MATRIX_RATE * WEIGHT_DECAY
        layer[:-1] -= pace * MATRIX_RATE * 0.2 * math.sqrt(max(direction.shape)) * direction


def _read_out(outputs: Array, guess: Array) -> tuple[Array, Array]:
    return guess + OUTPUT_SCALE * outputs[:, 0], USUAL_ERROR * np.exp(outputs[:, 1].clip(-5, 3))


def _activation(values: Array) -> Array:
    """max(2 x value, 0), with the corner rounded."""
    result = values * values
    result += ACTIVATION_ROUNDING**2
    np.sqrt(result, out=result)
    result += values
    return np.asarray(result)


def _through_activation(slope: Array, activation: Array) -> Array:
    """From the gradient by an activation to half that by its argument."""
    squared = activation * activation
    result = slope * squared
    squared += ACTIVATION_ROUNDING**2
    result /= squared
    return np.asarray(result)


def _forward(layers: Layers, points: Array, beams: Array) -> list[Array]:
    """The beams' features, the beam layers' outputs, what joins them, and the later outputs."""
    count, beam_count, _ = beams.shape
    activations = [beams.reshape(count * beam_count, -1)]
    for number, layer in enumerate(layers):
        if number == BEAM_LAYERS:
            weights = np.full(beam_count, 2 / beam_count, beams.dtype)
            pooled = weights @ activations[-1].reshape(count, beam_count, -1)
            activations.append(np.concatenate([points, pooled - 1], axis=1))
        scaled = layer if layer is layers[-1] else layer / 2
        summed = activations[-1] @ scaled[:-1]
        summed += scaled[-1]
        activations.append(summed if layer is layers[-1] else _activation(summed))
    return activations


def _backward(layers: Layers, activations: list[Array], slope: Array) -> Layers:
    """Backpropagation: the loss's gradient by each layer, from its `slope` by the outputs."""
    gradients = []
    for number in reversed(range(len(layers))):
        layer, given = layers[number], activations[number + (number >= BEAM_LAYERS)]
        gradients.append(np.vstack([given.T @ slope, np.ones(len(slope), slope.dtype) @ slope]))
        if number == BEAM_LAYERS:
            pooled = activations[number]
            beam_count, width = len(pooled) // len(slope), pooled.shape[1]
            by_mean = slope @ layer[-1 - width : -1].T * (2 / beam_count)
            slope = _through_activation(by_mean.repeat(beam_count, axis=0), pooled)
        elif number:
            slope = _through_activation(slope @ layer[:-1].T, given)
    return gradients[::-1]


def _ranked(doses: Array, shares: Array) -> tuple[Array, Array]:
    """Each row's rising order, and the share of the volume that is colder at each place in it."""
    order = np.argsort(doses, axis=1)
    return order, np.cumsum(shares[order], axis=1) - shares[order] / 2


def _dvh_gradient(predicted: Array, shares: Array, achieved: Array) -> Array:
    """By each predicted dose, of the errors of its structure's DVH and mean."""
    rows = np.arange(len(predicted))[:, None]
    order, colder = _ranked(predicted, shares)
    place = np.interp(100 - 100 * colder, CURVE_PERCENTS, np.arange(len(CURVE_PERCENTS)))
    dvh_errors = predicted[rows, order] - achieved[rows, place.round().astype(int)]
    mean_slope = _huber_slope(predicted @ shares - achieved[:, -1], DVH_ROUNDING)
    slope = MEAN_WEIGHT * len(shares) * mean_slope[:, None] * shares
    slope[rows, order] += DVH_WEIGHT * _huber_slope(dvh_errors, DVH_ROUNDING)
    return np.asarray(slope)


def _huber_slope(errors: Array, rounding: float) -> Array:
    return np.clip(errors / rounding, -1, 1)
