"""The checks of a deformation that AAPM TG-132 asks for: its Jacobian and inverse consistency."""

import numpy as np

from anatomyrt.arrays import Array
from anatomyrt.motion.propagation.image_registration import DeformationField
from anatomyrt.motion.propagation.mid_position import MidPosition
from anatomyrt.motion.scan import PreparedScan
from anatomyrt.results import Result
from anatomyrt.verdicts import FAILED, NOT_JUDGED, PASSED

MAX_POINTS = 20_000  # Settles a 95th percentile to about a hundredth of a millimetre.


class DeformationQuality(Result):
    """Of the deformation from the mid-position to one phase."""

    phase: float
    lung_jacobian_min: float
    lung_jacobian_max: float
    body_jacobian_min: float
    folded_cc: float
    """The tissue whose Jacobian determinant is not positive."""
    jacobian: str
    """Passed if nothing folds."""
    consistency_mean_mm: float
    consistency_p95_mm: float
    consistency_max_mm: float
    """How far lung misses its start when taken to this phase and, by a second registration, back.
    NaN on the phase that the others were registered to."""
    consistency_limit_mm: float
    """The voxel's longest side."""
    consistency: str
    """Passed if the 95th percentile is within the limit."""


def jacobian(field: DeformationField) -> Array:
    """The determinant at each node: the ratio of the tissue's volume after and before."""
    steps = field.grid.spacing[::-1].tolist()
    (a, b, c), (d, e, f), (g, h, i) = (np.gradient(u, *steps)[::-1] for u in field.displacements)
    a, e, i = a + 1, e + 1, i + 1
    return np.asarray(a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g))


def deformation_quality(scan: PreparedScan, middle: MidPosition, index: int) -> DeformationQuality:
    phase, source, determinants = (
        scan.phases[index],
        middle.source,
        jacobian(middle.to_phase(index)),
    )
    in_lungs, in_body = determinants[middle.lungs], determinants[middle.body]
    folded_cc = float((in_body <= 0).sum() * middle.grid.voxel_mm3 / 1000)
    limit_mm, misses = float(phase.original.ct.grid.spacing.max()), np.array([np.nan])
    if phase is not source:
        nodes = middle.grid.centres(middle.lungs)
        start = middle.to_phase(scan.phases.index(source))(nodes[:: len(nodes) // MAX_POINTS + 1])
        back = phase.deformation_to(source)(source.deformation_to(phase)(start))
        misses = np.linalg.norm(back - start, axis=1)
    p95 = float(np.percentile(misses, 95))
    return DeformationQuality(
        phase=phase.percent,
        lung_jacobian_min=float(in_lungs.min()),
        lung_jacobian_max=float(in_lungs.max()),
        body_jacobian_min=float(in_body.min()),
        folded_cc=folded_cc,
        jacobian=FAILED if folded_cc else PASSED,
        consistency_mean_mm=float(misses.mean()),
        consistency_p95_mm=p95,
        consistency_max_mm=float(misses.max()),
        consistency_limit_mm=limit_mm,
        consistency=NOT_JUDGED if phase is source else PASSED if p95 <= limit_mm else FAILED,
    )


def quality_notes(qualities: list[DeformationQuality]) -> list[str]:
    faults = {
        "folds tissue": [q.phase for q in qualities if q.jacobian == FAILED],
        "differs from its reverse by over a voxel": [
            q.phase for q in qualities if q.consistency == FAILED
        ],
    }
    return [
        f"The deformation {fault} on phase {', '.join(f'{p:g}%' for p in phases)}: check the "
        "mid-position CT against the phases."
        for fault, phases in faults.items()
        if phases
    ]
