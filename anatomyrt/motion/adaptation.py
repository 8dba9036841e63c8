"""Adapting a model to another day: the day's shapes and places, with the planning scan's motion.

The paper registers the anatomy between fractions but gives no details, so the limits are our own.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from anatomyrt.arrays import Array
from anatomyrt.errors import InputError
from anatomyrt.geometry.grid import Volume
from anatomyrt.geometry.registration import register_surface
from anatomyrt.geometry.surface import Surface
from anatomyrt.motion.cycle import cycle_weights
from anatomyrt.motion.day_match import DayMatch, faded
from anatomyrt.motion.fourdct import Phase
from anatomyrt.motion.model import DRAWN, LUNGS, PROPAGATED, MotionModel, Track
from anatomyrt.motion.propagation.phase import PreparedPhase
from anatomyrt.motion.propagation.surface_fit import SNAP_MM, crossings, smooth_normals, snapped
from anatomyrt.motion.propagation.tracks import POOR_SIMILARITY
from anatomyrt.motion.propagation.warping import (
    COMPACT_CC,
    moves_with_lungs,
    propagate_surface,
    within,
)
from anatomyrt.motion.scan import prepare_phase
from anatomyrt.motion.segmentation.downsampling import window_around
from anatomyrt.motion.targets import Outline, choose_targets, target_notes
from anatomyrt.progress import Progress, silent

# Our choices, checked on the phantom and on no patient's repeat scan.
TUMOUR_EDGE_HU = -400.0
"""About halfway from lung to soft tissue."""
EDGE_REACH_MM = 3.0
"""A contour this near that edge is taken to follow it."""
SHRINKAGE_MM = 12.0
"""How far the day's edge is looked for."""
LARGE_SKIN_CHANGE_MM = 5.0
"""A mean change above this gets a note."""
MIN_SHOWN = 0.98
"""A surface with less than this share inside the day's scan is cut by it."""


def adapt_model(model: MotionModel, day: Phase, progress: Progress = silent) -> MotionModel:
    """From one CT of the day at a known point of the breath. Contours drawn on it are kept."""
    return adapt_to(model, prepare_phase(day), {}, progress)


def adapt_to(
    model: MotionModel,
    day: PreparedPhase,
    points: Mapping[str, Array],
    progress: Progress = silent,
    match: DayMatch | None = None,
) -> MotionModel:
    """`match` saves registering the day's CT again."""
    outlines = {name: Outline(s.kind, s.bounds) for name, s in day.contours.items()}
    targets = model.targets
    if not targets.candidates:  # Only a model without a target takes one from the day's contours.
        targets = choose_targets({n: o for n, o in outlines.items() if n not in LUNGS})
    progress(0, "Registering the day's anatomy")
    change = _AnatomyChange(match or DayMatch(model, day), day)
    notes = [f"Adapted to a CT taken as {day.label}."]
    if change.match.deformation(True).similarity < POOR_SIMILARITY:
        notes.append("The day's lungs registered poorly: check the patient and every contour.")
    fitted, seen = change.match.skin(change.day_weights)
    gaps = np.linalg.norm(fitted - change.unchanged(model.skin), axis=1)[seen]
    if seen.any() and gaps.mean() > LARGE_SKIN_CHANGE_MM:
        notes.append(
            f"The skin differs by {gaps.mean():.0f} mm on average: check the patient and set-up."
        )
    shown = {"the skin": float(within(change.match.field, fitted).mean())} | change.shown
    if parts := [f"{share:.0%} of {name}" for name, share in shown.items() if share < MIN_SHOWN]:
        notes.append(
            f"The day's scan shows {', '.join(parts)}. The rest keeps its planning shape, and "
            "moves with the set-up."
        )
    cut_lungs = [name for name in LUNGS if shown.get(name, 1) < MIN_SHOWN]
    names = list(dict.fromkeys([*model.structures, *day.contours]))
    structures = {}
    for count, name in enumerate(names):
        progress(0.4 + 0.6 * count / len(names), f"Adapting {name}")
        structures[name] = track = change.structure(name)
        if change.source(name) == PROPAGATED and change.shown[name] > 0 and name not in cut_lungs:
            notes.append(
                f"{name} was not contoured on the day, so it comes from the images "
                f"({model.structures[name].reference.volume_cc:.1f} cc then, "
                f"{track.reference.volume_cc:.1f} cc now): check it by eye."
            )
    new = {name: outline for name, outline in outlines.items() if name not in model.structures}
    notes += [note for note in target_notes(new, targets) if note not in model.notes]
    moved_points = {
        name: change.point(name, points.get(name)) for name in {**model.points, **points}
    }
    return replace(
        model,
        skin=change.placed(model.skin, fitted),
        structures=structures,
        points=moved_points,
        interior=change.interior,
        ct=None,
        notes=(*model.notes, *notes),
        chosen_targets=targets,
        kinds={name: outline.kind for name, outline in outlines.items()} | model.kinds,
        frame_id=day.original.frame_id,
    )


class _AnatomyChange:
    """How the anatomy of the model's own CT maps onto the day's."""

    def __init__(self, match: DayMatch, day: PreparedPhase) -> None:
        self.match, self.model, self.day = match, match.model, day
        self.day_weights = cycle_weights(self.model.percents, day.percent)
        self.shown = {
            name: float(within(match.field, self.unchanged(track)).mean())
            for name, track in self.model.structures.items()
        }
        """The share of each structure's surface that the day's scan holds."""
        self.interior = inner = self.model.interior
        if inner:
            registered = match.deformation(True)(match.planned(inner).vertices)
            self.interior = self.placed(inner, self._blended(inner, registered))

    def unchanged(self, track: Track) -> Array:
        """Where its vertices would be on the day's CT if only the set-up differed."""
        return self.match.set_up(track.at(self.day_weights).vertices)

    def source(self, name: str) -> str:
        """An outline that ends where the scan does is not the structure's own."""
        if name in self.day.contours:
            if self.shown.get(name, 1) >= MIN_SHOWN:
                return self.day.source(name)
            drawn = self.day.mesh(name, len(self.model.skin.reference.vertices))
            return PROPAGATED if self._is_cut_short(name, drawn) else self.day.source(name)
        whole_lungs = all(self.shown.get(lung, 1) >= MIN_SHOWN for lung in LUNGS)
        return self.day.source(name) if whole_lungs else PROPAGATED

    def placed(self, track: Track, today: Array) -> Track:
        """The same motion, passing through the day's positions."""
        middle = today - np.tensordot(self.day_weights, track.displacements, 1)
        return replace(track, reference=track.reference.with_vertices(middle))

    def structure(self, name: str) -> Track:
        old, source = self.model.structures.get(name), self.source(name)
        if old is not None and source == PROPAGATED:
            return self.placed(self._labelled(old, source), self._followed(name, old))
        today = self.day.mesh(name, len(self.model.skin.reference.vertices))
        if old is None:
            return self._new(name, today)
        before = old.at(self.day_weights)
        centred = before.vertices + today.centre_of_mass - before.centre_of_mass
        laid = register_surface(before.with_vertices(centred), today)
        return self._moving_with(today, laid, old, 3, source)

    def point(self, name: str, today: Array | None) -> Track:
        old = self.model.points.get(name)
        if today is not None:
            if old is None:
                return self._new(name, Surface(today[None]))
            return self.placed(self._labelled(old, DRAWN), today[None])
        old = self.model.points[name]
        planned = self.match.planned(old).vertices
        moved = self.match.deformation(bool(within(self.match.lungs, planned)[0]))(planned)
        moved = moved if within(self.match.field, moved)[0] else self.unchanged(old)
        return self.placed(self._labelled(old, PROPAGATED), moved)

    def _is_cut_short(self, name: str, drawn: Surface) -> bool:
        """Whether it reaches less than half way to the part that lies beyond the scan."""
        planned = self.unchanged(self.model.structures[name])
        seen = within(self.match.field, planned)
        if not seen.any():
            return False
        to_drawn, to_seen = (
            KDTree(points).query(planned[~seen])[0].mean()
            for points in (drawn.vertices, planned[seen])
        )
        return bool(to_drawn > to_seen / 2)

    def _followed(self, name: str, old: Track) -> Array:
        if not self.shown[name]:
            return self.unchanged(old)
        planned = self.match.planned(old)
        moved = self._propagated(planned)
        if name in self.day.contours:
            on_outline = np.zeros(len(moved))
            outline = self.day.outline(name)
            moved = snapped(planned.with_vertices(moved), outline, on_outline, SNAP_MM, 2).vertices
        if self.shown[name] == 1:
            return moved
        if planned.volume_cc > COMPACT_CC:
            return self._blended(old, moved)
        # A mass moves as one, so the part that was scanned places the rest.
        changes, seen = moved - self.unchanged(old), self.match.is_trusted(moved)
        shift = changes[seen].mean(axis=0) if seen.any() else 0
        return np.asarray(moved - changes + shift + faded(moved, changes - shift, seen))

    def _blended(self, track: Track, registered: Array) -> Array:
        unchanged, seen = self.unchanged(track), self.match.is_trusted(registered)
        return np.asarray(unchanged + faded(unchanged, registered - unchanged, seen))

    def _propagated(self, planned: Surface) -> Array:
        ct, day_ct = self.match.ct, self.match.day_ct
        in_lung = moves_with_lungs(planned, self.match.lungs)
        moved = propagate_surface(
            planned, ct, self.match.continued, self.match.deformation(in_lung)
        )
        if not in_lung or planned.volume_cc > COMPACT_CC:
            return moved.vertices
        # A smooth field cannot shrink a tumour, so the contour of a solid mass follows its edge.
        normals = smooth_normals(planned, 1)
        stand_off = crossings(_solid(ct, planned), planned.vertices, normals, EDGE_REACH_MM)
        if np.isfinite(stand_off).mean() < 0.5:
            return moved.vertices
        return snapped(moved, _solid(day_ct, moved), stand_off, SHRINKAGE_MM, 12).vertices

    def _new(self, name: str, today: Surface) -> Track:
        if self.interior is None or within(self.match.lungs, today.vertices).mean() < 0.5:
            raise InputError(
                f"The model has no {name}, and can only add what lies in the lungs: rename it to "
                f"one of {', '.join(self.model.structures)}, or leave it out."
            )
        nodes = self.interior.at(self.day_weights).vertices
        return self._moving_with(today, nodes, self.interior, 8, DRAWN)

    def _moving_with(
        self, today: Surface, nodes: Array, old: Track, count: int, source: str
    ) -> Track:
        """A new shape that moves as the nearest of an old track's vertices, now at `nodes`."""
        gaps, nearest = KDTree(nodes).query(today.vertices, count)
        shares = 1 / (gaps + 0.1)
        shares /= shares.sum(axis=1, keepdims=True)
        motion = np.einsum("vn,jvnc->jvc", shares, old.displacements[:, nearest])
        track = self._labelled(Track(today, motion, old.sources), source)
        return self.placed(track, today.vertices)

    def _labelled(self, track: Track, source: str) -> Track:
        percents = self.model.percents
        sources = tuple(source if p == self.day.percent else PROPAGATED for p in percents)
        return replace(track, sources=sources)


def _solid(ct: Volume, surface: Surface) -> Volume:
    """A field that falls through 0.5 where tissue gives way to lung."""
    part = window_around(ct, surface.vertices, 2 * SHRINKAGE_MM)
    return Volume(part.grid, 0.5 + (part.values - TUMOUR_EDGE_HU) / 1000)
