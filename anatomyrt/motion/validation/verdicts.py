"""Judging a validation's scores: each contour, each structure, then the whole."""

from collections.abc import Mapping, Sequence
from typing import Any

from anatomyrt.motion.model import PROPAGATED
from anatomyrt.motion.validation.leave_one_out import NO_MOTION
from anatomyrt.motion.validation.results import (
    ContourScore,
    JudgedContour,
    Measures,
    StructureVerdict,
    Verdicts,
)
from anatomyrt.motion.validation.tolerances import checked_tolerances, tolerances_used
from anatomyrt.verdicts import FAILED, NOT_JUDGED, PASSED


def judge_rows(
    rows: Sequence[Mapping[str, Any]], tolerances: Mapping[str, float]
) -> list[JudgedContour]:
    """From `ContourScore`s or their JSON. Worst first, and those that are not scored last."""
    limits = checked_tolerances(tolerances)
    judged = [_judged(ContourScore.from_json(dict(row)), limits) for row in rows]
    return sorted(
        judged, key=lambda r: (r.scored, r.tolerance_used or r.deviation_mm or 0), reverse=True
    )


def _judged(row: ContourScore, limits: Mapping[str, float]) -> JudgedContour:
    """A pass is evidence for the model only where a contour that stayed still would fail."""
    if not row.scored:
        reason = "propagated, not drawn" if row.source == PROPAGATED else "used to build the model"
        return JudgedContour(**vars(row), verdict=NOT_JUDGED, reason=reason)
    used = tolerances_used(Measures.from_json(row), row.is_lung, limits)
    exceeded = [name for name, share in used.items() if share > 1]
    still = row.methods.get(NO_MOTION)
    still_fails = bool(still and max(tolerances_used(still, row.is_lung, limits).values()) > 1)
    reason = "no motion passes too" if still and not still_fails else ""
    return JudgedContour(
        **vars(row),
        verdict=FAILED if exceeded else PASSED,
        reason="out of tolerance" if exceeded else reason,
        tolerance_used=max(used.values()),
        exceeded=exceeded,
        is_evidence=still_fails and not exceeded,
    )


def summarise(judged: Sequence[JudgedContour], targets: Sequence[str]) -> Verdicts:
    """The whole passes only if nothing fails and every target passes."""
    targets = [*targets, *(row.structure for row in judged if row.is_target)]
    names = dict.fromkeys([*targets, *sorted(row.structure for row in judged)])
    lines = [_line(name, [row for row in judged if row.structure == name]) for name in names]
    if not targets:
        text = "No target is contoured, so nothing here shows how well one is tracked."
        lines.insert(0, StructureVerdict(structure=None, verdict=NOT_JUDGED, text=text))
    lines.sort(key=lambda line: (FAILED, NOT_JUDGED, PASSED).index(line.verdict))
    deciding = (x for x in lines if x.verdict == FAILED or x.structure in (*targets, None))
    return Verdicts(verdict=next(deciding).verdict, lines=lines)


def _line(name: str, rows: Sequence[JudgedContour]) -> StructureVerdict:
    scored = [row for row in rows if row.scored]
    failed = sorted(row.phase for row in scored if not row.passed)
    evidence = sum(row.is_evidence for row in scored)
    verdict, count = NOT_JUDGED, f"{len(scored)} scored phase{'s' * (len(scored) > 1)}"
    if failed:
        phases = ", ".join(f"{percent:g}%" for percent in failed)
        measures = ", ".join(dict.fromkeys(m for row in scored for m in row.exceeded))
        verdict, which = FAILED, f"phase{'s' * (len(failed) > 1)} {phases}"
        text = f"{measures} out of tolerance on {len(failed)} of {count} ({which})."
    elif not rows:
        text = "it has no contour on this 4DCT to be scored against."
    elif not scored:
        text = "that needs a contour on a second phase. Propagated contours are not ground truth."
    elif not evidence:
        text = f"within tolerance on {count}, but assuming no motion passes too."
    else:
        verdict = PASSED
        text = f"within tolerance on {count}; assuming no motion fails on {evidence} of them."
    if scored and len(scored) < len(rows):
        text += f" Not judged on the other {len(rows) - len(scored)}."
    return StructureVerdict(structure=name, verdict=verdict, text=f"{name} {verdict}: {text}")
