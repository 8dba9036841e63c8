"""The optimiser's tuning numbers. A "share" is a fraction of the criterion's own dose.

None is from the paper, which planned in Pinnacle, and no systematic search is on record. Unless
a field says otherwise, it was set by trial on the synthetic pelvis patients and on OpenKBP's
head-and-neck patients, four of its validation set among them (pt_201, 215, 225 and 227).
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class SolverSettings:
    """The steps on beamlet weights, and on leaf positions and monitor units."""

    beamlet_mm: float = 5.0  # Along leaf travel; the usual size for IMRT.
    margin_beamlets: int = 1  # Opened round the targets, for the penumbra.
    step: float = 1.2  # Over the curvature's bound. The iteration is stable below 4/3.
    bending: float = 0.5  # The share of a gradient that may change within one longest step.
    damping: float = 0.03  # Added to each variable's curvature, as a fraction of the mean.
    iterations_per_bound: int = 10  # The steps and each DVH term's points are fixed for so long.
    near_share: float = 0.03  # A point this far inside its limit,
    far_stiffness: float = 0.06  # keeps this fraction of its stiffness.
    blended_share: float = 0.2  # Of the volume that a DVH term lets miss: it counts in part.
    beamlet_unit: float = 0.2  # A beamlet's longest step, as a fraction of their first mean.
    max_mean_miss_gy: float = 5.0  # Beyond it, a mean's penalty grows only linearly (Huber).
    leaf_unit_mm: float = 1.0  # A leaf's longest step.
    mu_unit: float = 0.015  # Likewise for an aperture's MU, as a fraction of the mean.
    min_gap_mm: float = 4.0  # Between opposed leaves that are open; generic, not one linac's.
    min_area_mm2: float = 400.0  # Of a segment; a usual clinical minimum.
    min_area_share: float = 1 / 3  # Of a field's open beamlets, where that is less.
    swept_percent: float = 85  # Of leaf pairs that a field's MU suffice for; the rest are smoothed.
    max_smoothing_passes: int = 20  # For one such leaf pair.


@dataclass(frozen=True)
class Steps:
    """How boldly the solver moves."""

    stiffness: float = 0.1  # Per Gy². More makes shorter steps that overshoot less.
    momentum: float = 0.0  # The share of each step that is taken again. Above 0.7, arcs diverge.
    reselection: float = 1.0
    """How far a DVH term follows a change in which of its points may miss. Such a point gets worse
    still, so over an arc's many rounds a prompt choice grows a rounding error into another plan."""


@dataclass(frozen=True)
class Patience:
    """When a soft goal is given up."""

    conflict_weight: float = 3000  # Per Gy². A hard goal failing above it lowers conflicting terms.
    unreachable_share: float = 0.15  # A soft criterion missed by this much is out of reach.


@dataclass(frozen=True)
class ArcSettings:
    """Leaves must travel to change a fluence, so arcs take longer to show what can be reached."""

    coarse_steps: Steps = Steps(stiffness=0.02, momentum=0.5, reselection=0.15)
    """While the arcs have few fields. Later they are unstable."""
    steps: Steps = Steps(reselection=0.15)
    patience: Patience = Patience(conflict_weight=16_000, unreachable_share=0.5)
    leaf_unit_mm: float = 1.5  # A leaf's longest step.

    step_deg: float = 4.0  # Between control points, at most; as in RayStation's plans.
    min_gantry_speed_deg_s: float = 3.3  # When slowed for leaves or MU; two arcs take under 4 min.
    conventional_gy: float = 2.5  # A larger fraction gets more time for its MU, in proportion,
    slowest_gantry_deg_s: float = 0.5  # down to a Varian's or Elekta's usual least speed.
    collimators_deg: tuple[float, ...] = (10, 3, 87)  # The first that fits. 0 would stack leakage.
    coarse_intervals: int = 3  # That share one field until the last rounds.
    leaf_samples: int = 4  # The positions that stand for a leaf's travel in an interval.
    shared_width: float = 0.65  # Of a field wider than the leaves' span, for each of two arcs.
    sector_intervals: tuple[int, int] = (10, 6)  # For a lone arc's sweep, and for a pair's.
    max_swept_load: float = 0.65  # Of the MU that the slowest gantry leaves time for, at the start.
    max_load: float = 0.8  # Where the dose itself needs more of them, the gantry slows further.
    mu_range: tuple[float, float] = (0.3, 3.0)  # In an interval, as fractions of the first mean.


@dataclass(frozen=True)
class GoalWeights:
    """The weights (per Gy²) of one class of goal, and how far its term's level may be tightened."""

    initial: float
    maximum: float
    max_shift_share: float


@dataclass(frozen=True)
class AdaptationSettings:
    """How each term's weight and dose level change between rounds."""

    hard_limit: GoalWeights = GoalWeights(initial=200, maximum=5e4, max_shift_share=0.3)
    coverage: GoalWeights = GoalWeights(initial=400, maximum=2e4, max_shift_share=0.03)
    soft_goal: GoalWeights = GoalWeights(initial=40, maximum=8e2, max_shift_share=0.025)
    objective_weight_factor: float = 3.0  # An organ objective's maximum weight over its first.
    objective_shift_share: float = 0.05  # How far its level may be tightened.
    mean_shift_share: float = 0.1  # A goal on a mean may be tightened at least this far.
    min_shift_gy: float = 1.5  # As may an upper limit: a share of a low dose moves nothing.
    mean_weight_divisor: float = 20  # A mean's penalty acts on every point of its structure,
    dmax_weight_factors: tuple[float, float] = (10, 20)  # and a maximum's on very few: first, most.
    dmax_shift_factor: float = 0.7  # On an organ's soft maximum's shift; more fights coverage.

    margin_share: float = 0.004  # Each criterion is aimed at from this far inside its limit.
    shift_gain: float = 0.5  # The fraction of a miss that one round adds to the level's shift.
    hard_shift_share: float = 0.01  # A hard goal that needs a larger shift also gains weight.
    far_miss_share: float = 0.15  # A hard limit missed by more gains weight twice as fast.
    unreachable_weight_divisor: float = 8  # Of the most weight of a criterion out of reach.

    yielding_weight_divisor: float = 8  # The most that a built-in ceiling is lowered by.
    reachable_share: float = 0.04  # A goal missed by less halves the optional terms' weights,
    pressed_share: float = 1 / 8  # once its own weight is past this fraction of its most.
    pace_recovery: float = 0.25  # Doublings of a lowered term's pace in a round with no conflict.
    probe_share: float = 0.03  # The trial tightening that shows which terms conflict.
    min_reported_conflict: float = 0.25  # As a fraction of the strongest.
    max_reported_conflicts: int = 3

    initial_sparing_weight: float = 0.03  # Per Gy², on an organ's whole dose outside the targets.
    max_sparing_weight: float = 1.0
    max_sparing_halvings: float = 0.6  # Of that weight in one round, when a goal is at risk.
    homogeneity_cost_share: float = 0.01  # Sparing may widen a target's D2% - D98% by this.

    max_rescaling_share: float = 0.03  # Of the finished plan's MU.
    min_clearance_share: float = 1e-4  # Not tuned: more than RT Dose's rounding can undo.


DEFAULT_STEPS, DEFAULT_PATIENCE = Steps(), Patience()
SOLVER, ARCS, ADAPTATION = SolverSettings(), ArcSettings(), AdaptationSettings()
