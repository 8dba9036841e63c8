"""Each lung on one CT, with its vessels and tumours, and without airways or bowel gas."""

import numpy as np
from scipy import ndimage

from anatomyrt.arrays import Array
from anatomyrt.geometry.grid import Volume
from anatomyrt.geometry.morphology import box_closing, box_minimum, box_opening
from anatomyrt.motion.model import LUNGS
from anatomyrt.motion.segmentation.body import (
    COARSE_MM,
    IN_PLANE,
    SOLID_HU,
    Body,
    bounded,
    filled,
    grown,
    largest_part,
)
from anatomyrt.motion.segmentation.downsampling import reduced, window_around

LEFT, RIGHT, OTHER = 1, 2, 3
MIN_CORE_CC = 30
"""What erosion must leave of some air, for that to be a lung."""
AIRWAY_MM2, AIRWAY_OFF_MIDLINE_MM, AIRWAY_LENGTH_MM = 900, 40, 25
"""An airway's largest section and distance from the midline, and its least length."""
BRONCHUS_MM, VESSEL_MM = 16.0, 6.5
"""Narrower air that continues the airway is left out. Narrower pits in the pleura are filled."""
GAS_HU = -950
"""Air that is emptier than this, and clearly emptier than the largest lung, is bowel gas."""
CLOSING_VOXELS, NOTCH_MM = 3, 12.0
"""The radii by which each lung, and the region of both, are closed."""


def find_lungs(ct: Volume, body: Body) -> dict[str, Volume]:
    """The share of each voxel of a working CT inside each lung that is there."""
    coarse = reduced(ct, COARSE_MM)
    inside = box_minimum(body.mask.values, (1, 3, 3))
    air = Volume(coarse.grid, (coarse.values < SOLID_HU) & inside).cropped(3)
    if not air.values.any():
        return {}
    coarse = coarse.resampled(air.grid, order=0)
    midline = body.mask.grid.centres(body.mask.values)[:, 0].mean()
    leftward = air.grid.origin[0] + np.arange(air.grid.shape[2]) * air.grid.spacing[0] - midline
    airway = _airway(air.values, leftward, air.grid.spacing)
    labels = _flood(_seeds(coarse, air.values, airway, leftward), air.values)
    labels[_bronchial_stubs(air.values, airway, air.grid.spacing.mean())] = OTHER
    return {
        name: _occupancy(ct, coarse, labels, label)
        for label, name in zip((LEFT, RIGHT), LUNGS, strict=True)
        if (labels == label).any()
    }


def lung_region(lungs: Volume) -> Volume:
    """Close a coarse mask of the lungs over their notches, and widen it by a voxel."""
    rounds = max(round(NOTCH_MM / lungs.grid.spacing.mean()), 1)
    box = lungs.cropped(1)
    return Volume(box.grid, ndimage.binary_dilation(_closed(box.values, rounds)))


def _closed(mask: Array, rounds: int) -> Array:
    wider = ndimage.binary_dilation(np.pad(mask, rounds), iterations=rounds)
    inner = slice(rounds, -rounds)
    return np.asarray(ndimage.binary_erosion(filled(wider), iterations=rounds)[inner, inner, inner])


def _seeds(ct: Volume, air: Array, airway: Array, leftward: Array) -> Array:
    """Erode the air until the lungs part; the largest core on each side is that side's lung."""
    cores = air & ~airway
    left = np.broadcast_to(leftward > 0, air.shape)
    for _ in range(5):
        cores = ndimage.binary_erosion(cores, border_value=1)
        largest = largest_part(cores)
        if not 0.2 < left[largest].sum() / max(largest.sum(), 1) < 0.8:
            break
    else:
        cores[..., np.abs(leftward).argmin()] = False
    parts, count = ndimage.label(cores)
    sizes = np.maximum(np.bincount(parts[cores], minlength=count + 1), 1)
    density = np.bincount(parts[cores], ct.values[cores], count + 1) / sizes
    is_left = np.bincount(parts[cores], left[cores], count + 1) > sizes / 2
    gas = density < min(GAS_HU, density[sizes.argmax()] - 30)
    large = sizes * ct.grid.voxel_mm3 > MIN_CORE_CC * 1000
    kinds = np.where(gas, OTHER, 0).astype(np.uint8)
    for label, side in ((LEFT, is_left), (RIGHT, ~is_left)):
        if (candidates := side & large & ~gas).any():
            kinds[(sizes * candidates).argmax()] = label
    return np.where(airway, OTHER, kinds[parts])


def _airway(air: Array, leftward: Array, spacing: Array) -> Array:
    """The longest run of small sections near the midline: the trachea and main bronchi."""
    sections, count = ndimage.label(air, IN_PLANE)
    sizes = np.maximum(np.bincount(sections[air], minlength=count + 1), 1)
    offsets = np.bincount(sections[air], leftward[np.nonzero(air)[2]], count + 1) / sizes
    small = (sizes * spacing[:2].prod() < AIRWAY_MM2) & (np.abs(offsets) < AIRWAY_OFF_MIDLINE_MM)
    runs, _ = ndimage.label(small[sections] & air, np.ones((3, 3, 3)))
    lengths = np.array([0, *(z.stop - z.start for z, _, _ in ndimage.find_objects(runs))])
    if lengths.max() * spacing[2] < AIRWAY_LENGTH_MM:
        return np.zeros_like(air)
    return np.asarray(runs == lengths.argmax())


def _bronchial_stubs(air: Array, airway: Array, voxel_mm: float) -> Array:
    """The narrow air that continues the airway as far as the broad air of a lung."""
    width = round(BRONCHUS_MM / voxel_mm)
    narrow = air & ~box_opening(filled(air & ~airway), width)
    return np.asarray(ndimage.binary_dilation(airway, iterations=width, mask=narrow))


def _flood(seeds: Array, allowed: Array) -> Array:
    """Give every allowed voxel the label of the seed that reaches it first."""
    labels, free = np.pad(seeds, 1), np.pad(allowed & (seeds == 0), 1).ravel()
    flat = labels.ravel()
    steps = np.array(labels.strides) // labels.itemsize
    front = np.flatnonzero(flat)
    while front.size:
        reached = []
        for step in (*steps, *-steps):
            sources = front[free[front + step]]
            flat[sources + step], free[sources + step] = flat[sources], False
            reached.append(sources + step)
        front = np.concatenate(reached)
    return labels[1:-1, 1:-1, 1:-1]


def _occupancy(ct: Volume, coarse: Volume, labels: Array, label: int) -> Volume:
    own = labels == label
    closed = _closed(own, CLOSING_VOXELS)
    # Strands and tunnels at the hilum come and go from phase to phase; thin sheets are lung.
    depth = ndimage.gaussian_filter(closed.astype(np.float32), 1.0)
    closed &= depth > 0.3
    core = ndimage.binary_erosion(filled(closed | (depth > 0.5)), border_value=1)
    near = grown(closed, 1)
    lung = np.median(coarse.values[own])
    tissue = np.clip(np.median(coarse.values[grown(near, 1) & ~near]), -100, 60)
    envelope = closed | core | (near & (labels == 0) & ~grown(labels == OTHER, 1))
    ct = window_around(ct, Volume(coarse.grid, near).cropped(1).grid.bounds)
    share = np.clip((tissue - ct.values) / (tissue - lung), 0, 1)
    occupancy = bounded(Volume(ct.grid, share), Volume(coarse.grid, core), envelope)
    # Vessels that reach the pleura would leave pits in it.
    size = np.round(VESSEL_MM / ct.grid.spacing[::-1]).astype(int)
    values = box_closing(occupancy.values, np.maximum(size, 1))
    solid = filled(largest_part(values >= 0.5))
    return Volume(ct.grid, np.where(solid == (values >= 0.5), values, solid))
