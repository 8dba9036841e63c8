"""The report of a finished plan's check."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from anatomyrt.dose.dvh.histogram import Dvh
from anatomyrt.planning.check import DECIMALS, CheckResult
from anatomyrt.planning.matching.result import MatchResult
from anatomyrt.planning.roles import doses_text
from anatomyrt.planning.verdicts import (
    FAILED,
    NOT_JUDGED,
    PASSED,
    VARIATION,
    Judgement,
    headline,
    worst_first,
)
from anatomyrt.reports.page import Block, Facts, Section, Table, Text, Tone, write_report
from anatomyrt.reports.planning.match import band_pictures, exclusions_section, summary_section

_TONES: dict[str, Tone] = {
    PASSED: "good",
    FAILED: "bad",
    NOT_JUDGED: "warning",
    VARIATION: "warning",
}
_VERDICTS: dict[str | None, Text] = {
    "better": Text("better", "good"),
    "worse": Text("worse", "warning"),
}


def verdict_cell(verdict: str) -> Text:
    return Text(verdict, _TONES[verdict])


def verdict_section(judged: Judgement, warnings: Sequence[str]) -> Section:
    """What a plan's report opens with."""
    tone = _TONES[judged.hard_limits]
    if tone == "good" and judged.findings:
        tone = "warning" if any(g.hard and g.within_variation for g in judged.goals) else "plain"
    lines = [*judged.findings, *warnings]
    details = [Text(line, "bad" if line.startswith("Failed") else "warning") for line in lines]
    return Section("Verdict", [Text(headline(judged), tone), *details])


def write_check_report(
    path: Path,
    check: CheckResult,
    match: MatchResult | None,
    dvhs: Mapping[str, Dvh],
    label: str,
    hot: Sequence[Block],
) -> None:
    """`hot` shows where the plan exceeds the predicted 3D dose, if there is one."""
    goals = [
        [g.structure, str(g), g.hard, g.achieved, g.unit, g.uncovered_cc, verdict_cell(g.outcome)]
        for g in worst_first(check.goals)
    ]
    header = ["Structure", "Goal", "Hard", "Achieved", "Unit", "Beyond the dose (cc)", "Verdict"]
    sections = [
        verdict_section(check, check.warnings),
        Section("Goals", [Table(header, goals, decimals=2)]),
    ]
    if match:
        verdict = Text(check.hotter_verdict, "warning" if check.hotter else "plain")
        sections.append(Section("Against the predicted 3D dose", [verdict, *hot]))
        sections += _match_sections(check, match, dvhs)
    else:
        prescription = f"{doses_text(check.prescription_gy)} in {check.fractions} fractions"
        notes = [Text(note) for note in (*check.notes, check.verdict) if note not in check.warnings]
        sections.append(Section("The case", [Facts({"Prescription": prescription}), *notes]))
    subtitle = f"{label}, {check.protocol} protocol"
    synthetic = check.synthetic or bool(match and match.synthetic_matches)
    write_report(path, "Plan check", sections, subtitle, synthetic=synthetic)


def _match_sections(
    check: CheckResult, match: MatchResult, dvhs: Mapping[str, Dvh]
) -> list[Section]:
    predictions = [
        [name, metric, p.achieved, p.expected, p.low, p.high, _VERDICTS.get(p.verdict, p.verdict)]
        for name, by_metric in check.predictions.items()
        for metric, p in by_metric.items()
    ]
    matches = [
        [m.structure, m.metric, m.achieved, [f"{v:.1f} ({case})" for case, v in m.matches.items()]]
        for m in check.matches
    ]
    header = ["Structure", "Metric", "Achieved", "Expected", "Low", "High", "Verdict"]
    verdict = Text(check.verdict, "good" if check.deserves_adding else "warning")
    return [
        Section("For the library", [verdict]),
        Section(
            "Against the predicted DVHs",
            [*band_pictures(match, dvhs), Table(header, predictions, decimals=DECIMALS)],
        ),
        Section(
            "Against its matches, at equal target coverage",
            [Table(["Structure", "Metric", "This plan", "Matches"], matches, decimals=DECIMALS)],
        ),
        Section("The match", summary_section(match, warnings=False).blocks),
        exclusions_section(match),
    ]
