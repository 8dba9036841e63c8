"""The deformation from the mid-position, each tissue's mean place over time, to every phase."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from anatomyrt.arrays import Array
from anatomyrt.geometry.grid import Grid, Volume
from anatomyrt.motion.cache import in_threads
from anatomyrt.motion.cycle import time_shares
from anatomyrt.motion.propagation.image_registration import DeformationField
from anatomyrt.motion.propagation.phase import Part, PreparedPhase, without_wall
from anatomyrt.motion.propagation.tracks import propagation_sources
from anatomyrt.motion.propagation.warping import within
from anatomyrt.motion.scan import PreparedScan, mid_breath
from anatomyrt.progress import Progress, silent, span

# Our choices.
LATTICE_MM = 3.0
MARGIN_MM = 12.0
"""Round the body, for the skin's own motion."""
BLEND_MM = 3.0
"""The standard deviation of the blend between two parts' motions."""
INVERSION_ROUNDS = 5
"""Each cuts the error by the strain of half a breath, which is under a third."""


@dataclass(frozen=True, eq=False)
class MidPosition:
    source: PreparedPhase
    """The phase that was registered to the others."""
    grid: Grid
    displacements: Array
    """(phases, 3, k, j, i): from each node at the mid-position to its place on a phase, in mm."""
    lungs: Array
    body: Array
    """Masks on the grid."""

    def to_phase(self, index: int) -> DeformationField:
        return DeformationField(self.grid, self.displacements[index])


def find_mid_position(scan: PreparedScan, progress: Progress = silent) -> MidPosition:
    """The wall, the organs and the lungs are registered apart, so that they slide."""
    scan.require_phases(2, "A mid-position")
    source = next(iter(propagation_sources(scan, scan.drawn_names)), mid_breath(scan.phases))
    low, high = source.body.mask.cropped().grid.bounds
    spacing = max(LATTICE_MM, source.ct.grid.spacing.min())
    grid = Grid.covering(low - MARGIN_MM, high + MARGIN_MM, spacing)
    coarse = source.body.mask.grid  # A part's mask may leave out its first and last slices.
    scanned_z = coarse.to_world([[0, 0, 1], [0, 0, coarse.shape[0] - 2]])[:, 2]
    nodes, shares = grid.centres(), time_shares(scan.percents)

    def moves(part: Part, points: Array, progress: Progress) -> tuple[Array, Array]:
        """Where mid-position points are on the source, and (phases, 3, n) to every phase."""
        others = [phase for phase in scan.phases if phase is not source]
        message = f"Registering the {part}"
        found = in_threads(lambda p: source.deformation_to(p, part), others, progress, message)
        fields = dict(zip(others, found, strict=True))
        weights = [share for share, p in zip(shares, scan.phases, strict=True) if p in fields]
        average = np.tensordot(weights, [field.displacements for field in found], 1)
        to_middle, start = DeformationField(found[0].grid, average), points
        for _ in range(INVERSION_ROUNDS):
            start = start - (to_middle(start) - points)

        moved = np.empty((len(shares), 3, len(points)), np.float32)

        def fill(index: int) -> None:
            phase = scan.phases[index]
            moved[index] = ((fields[phase](start) if phase in fields else start) - points).T

        in_threads(fill, range(len(moved)))
        return start, moved

    def blend_in(part: Part, mask: Volume, progress: Progress) -> Array:
        """Replace the motion where a mask of the source lies at the mid-position."""
        low, high = mask.cropped().grid.bounds
        box = grid.box_around(np.array([low - 2 * MARGIN_MM, high + 2 * MARGIN_MM]))
        start, own = moves(part, nodes[box].reshape(-1, 3), progress)
        inside, near = np.zeros(grid.shape, bool), displacements[:, :, box[0], box[1], box[2]]
        inside[box] = within(mask, start).reshape(near.shape[2:])
        # A part that the scan cuts goes on beyond it. Stopped there, its tissue would fold.
        start[:, 2] = start[:, 2].clip(*scanned_z)
        continued = within(mask, start).reshape(near.shape[2:])
        share = ndimage.gaussian_filter(continued.astype("f4"), BLEND_MM / spacing)
        for blended, its_own in zip(near, own.reshape(near.shape), strict=True):
            blended += share * (its_own - blended)
        return inside

    start, displacements = moves("wall", nodes.reshape(-1, 3), span(progress, 0, 0.3))
    displacements = displacements.reshape(len(shares), 3, *grid.shape)
    body = within(source.body.mask, start).reshape(grid.shape)
    blend_in("organs", source.cavity, span(progress, 0.3, 0.55))
    lungs = blend_in("lungs", without_wall(source.lung_region), span(progress, 0.55, 1))
    return MidPosition(source, grid, displacements, lungs, body | lungs)
