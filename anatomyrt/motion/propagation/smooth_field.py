"""A displacement field made of cosines, in which bending energy is a plain weighted sum."""

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from anatomyrt.arrays import Array
from anatomyrt.geometry.grid import Grid, nonzero_box
from anatomyrt.geometry.interpolation import along_axes

SOLVER_ITERATIONS = 20
DAMPING = 1e-3


class SmoothField:
    """Starts at zero over a box, and holds wavelengths down to twice `detail_mm`.

    It costs `stiffness` times its bending energy, plus `shrinkage` times its square.
    """

    def __init__(
        self, low: Array, high: Array, detail_mm: float, stiffness: float, shrinkage: float
    ) -> None:
        self._low, self._size = low[::-1], (high - low)[::-1]
        self._waves = [np.arange(int(s / detail_mm) + 1) * np.pi / s for s in self._size]
        bending = sum(np.ix_(*(k**2 for k in self._waves))) ** 2
        self._penalty = np.asarray(stiffness * bending + shrinkage, np.float32)
        self._coefficients = np.zeros((3, *self._penalty.shape), np.float32)

    def on(self, grid: Grid) -> Array:
        """(3, k, j, i) on an aligned grid."""
        return along_axes(self._coefficients, self._bases(grid))

    def step(self, grid: Grid, hessian: Array, gradient: Array) -> float:
        """Move to the minimum of a quadratic cost on the grid plus the field's own cost.

        Returns the step's root mean square, in millimetres.
        """
        # Where the Hessian is zero, so is the gradient.
        z, y, x = box = nonzero_box(np.einsum("aakji->kji", hessian))
        hessian, gradient = hessian[:, :, z, y, x].copy(), gradient[:, z, y, x].copy()
        bases = self._bases(grid.window(box))
        adjoint = [basis.T for basis in bases]
        shape, size = self._coefficients.shape, self._coefficients.size
        volume = np.float32(self._size.prod())
        typical = np.einsum("aakji->a", hessian)[:, None, None, None] / volume
        damped = self._penalty + DAMPING * typical + np.float32(1e-12)

        def curvature(flat: Array) -> Array:
            change = flat.reshape(shape)
            pull = np.einsum("ab...,b...->a...", hessian, along_axes(change, bases))
            return np.ravel(along_axes(pull, adjoint) + damped * change)

        downhill = -along_axes(gradient, adjoint) - self._penalty * self._coefficients
        diagonal = np.ravel(typical + damped)
        change, _ = cg(
            LinearOperator((size, size), curvature, dtype=np.float32),
            downhill.ravel(),
            rtol=1e-3,
            maxiter=SOLVER_ITERATIONS,
            M=LinearOperator((size, size), lambda flat: flat / diagonal, dtype=np.float32),
        )
        self._coefficients += change.reshape(shape)
        return float(np.linalg.norm(change) / np.sqrt(self._size.prod()))

    def _bases(self, grid: Grid) -> list[Array]:
        """For each array axis, (voxels, waves), orthonormal over the box."""
        bases = []
        for axis, waves in enumerate(self._waves):
            positions = grid.origin[2 - axis] + grid.spacing[2 - axis] * np.arange(grid.shape[axis])
            scale = np.sqrt(np.where(waves > 0, 2, 1) / self._size[axis])
            cosines = np.cos(np.outer(positions - self._low[axis], waves))
            bases.append((scale * cosines).astype(np.float32))
        return bases
