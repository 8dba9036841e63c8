"""`anatomyrt plan`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from anatomyrt.cli.case_options import (
    case_options,
    ct_curve_option,
    density_option,
    not_applicable_option,
    pairs,
    plan_option,
    relative_option,
    sum_option,
    take,
)
from anatomyrt.cli.common import (
    EXISTING,
    FILE,
    FOLDER,
    beam_option,
    device_option,
    job,
    output_folder,
    show_name_option,
    table,
    workers_option,
)
from anatomyrt.cli.dvh import cohort_ending
from anatomyrt.cli.recalculate import recalculate

if TYPE_CHECKING:
    from anatomyrt.planning.autoplan.result import PlanResult
    from anatomyrt.planning.check import CheckResult
    from anatomyrt.planning.matching.result import MatchResult
    from anatomyrt.workflows.planning.check import CohortCheck
    from anatomyrt.workflows.planning.predict import PredictedCase

RULES = click.Choice(["default", "mimic", "paper", "protocol"])
RULE_HELP = (
    "Where organ objectives come from: the predicted DVHs, those and the predicted 3D dose, the "
    "paper's rule, or the protocol."
)
COMBINED_HELP = "Choose matches by all organs together."
FORMATS = click.Choice(["eclipse", "raystation", "pinnacle", "monaco", "csv", "json"])
BULKY = ("evidence", "bands")
SHOWN_MATCHES = 20
library_option = click.option(
    "--library", type=FILE, help="Refuse the match if this library has changed."
)


@click.group()
def plan() -> None:
    """Match, predict, plan and check a patient against a protocol or a library."""


plan.add_command(recalculate)


def _match_text(match: "MatchResult") -> str:
    ranking = [
        [row.case, row.dice, row.shift_mm, row.decision, "; ".join(row.flags)]
        for row in match.ranking[:SHOWN_MATCHES]
    ]
    predictions = [
        [name, metric, p.expected, p.low, p.high, p.paper, "withheld" * (name in match.withheld)]
        for name, by_metric in match.predictions.items()
        for metric, p in by_metric.items()
    ]
    objectives = [
        [o.key, o.sense, o.value, o.unit, o.source, o.protocol, o.paper, o.cases, o.note]
        for o in match.objectives
    ]
    remarks = [f"Left out, {why}: {len(ids)}." for why, ids in match.excluded.items()]
    remarks += [note for note in match.notes if note not in match.warnings]
    remarks += [*match.paper_notes(), *(f"Wrote {file}" for file in match.files)]
    header = ["Objective", "", "Value", "Unit", "Source", "Protocol", "Best of 3", "Cases", "Note"]
    tables: list[tuple[list[str], list[list[Any]]]] = [
        (["Match", "Dice", "Shift (mm)", "Review", "Flags"], ranking),
        (["Structure", "Metric", "Expected", "Low", "High", "Best of 3", ""], predictions),
    ]
    parts = [
        "\n".join([*match.warnings, f"{match.case}: {match.verdict}", *remarks]),
        *(table(columns, rows) for columns, rows in tables if rows),
        table(header, objectives),
    ]
    return "\n\n".join(parts)


def _check_text(check: "CheckResult | CohortCheck") -> str:
    from anatomyrt.planning.verdicts import headline, worst_first
    from anatomyrt.workflows.planning.check import CohortCheck

    if isinstance(check, CohortCheck):
        cases = [
            "\n  ".join(
                [
                    f"{c.case}: {headline(c)}",
                    *c.findings,
                    *c.warnings,
                    *[c.hotter_verdict] * bool(c.hotter),
                ]
            )
            for c in check.cases
        ]
        return "\n".join([*cases, "", cohort_ending(check)])
    goals = [
        [g.structure, str(g), g.hard, g.achieved, g.outcome, g.uncovered_cc]
        for g in worst_first(check.goals)
    ]
    predictions = [
        [name, metric, p.achieved, p.expected, p.low, p.high, p.verdict]
        for name, by_metric in check.predictions.items()
        for metric, p in by_metric.items()
    ]
    matches = [[m.structure, m.metric, m.achieved, [*m.matches.values()]] for m in check.matches]
    hotter = [
        [r.place, r.volume_cc, r.dose_gy, r.excess_gy, r.position_mm] for r in check.hotter or ()
    ]
    tables: list[tuple[list[str], list[list[Any]]]] = [
        (["Structure", "Goal", "Hard", "Achieved", "Verdict", "Beyond the dose (cc)"], goals),
        (["Structure", "Metric", "Achieved", "Expected", "Low", "High", "Verdict"], predictions),
        (["Structure", "Metric", "This plan", "Its matches, at equal coverage"], matches),
        (["Hotter than predicted", "cc", "Mean (Gy)", "Excess (Gy)", "LPS (mm)"], hotter),
    ]
    remarks = [note for note in check.notes if note not in check.warnings]
    remarks += filter(None, [check.hotter_verdict, check.verdict])
    parts = [
        "\n".join([f"{check.case}: {headline(check)}", *check.findings, *check.warnings]),
        *(table(header, rows) for header, rows in tables if rows),
        "\n".join([*remarks, *([f"Wrote {check.report}"] if check.report else [])]),
    ]
    return "\n\n".join(parts)


def _decision_option(name: str, destination: str, help: str) -> Any:
    def parse(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> Any:
        return dict(text.partition("=")[::2] for text in texts)

    return click.option(
        name, destination, multiple=True, metavar="CASE[=REASON]", callback=parse, help=help
    )


@plan.command()
@click.argument("library", metavar="SOURCE")
@click.argument("cases", nargs=-1, required=True, type=EXISTING)
@click.option("--metric", "metrics", multiple=True, help="Such as Dmean, D95% or V40Gy[cc].")
@click.option("--exhaustive", is_flag=True, help="Try every shift of every case, and rank all.")
@click.option("-o", "--output", type=FOLDER, metavar="DIR", help="Save the match and its report.")
@click.option("--rule", type=RULES, default="default", help=RULE_HELP)
@click.option("--combined", is_flag=True, help=COMBINED_HELP)
@click.option("--computed", is_flag=True, help="Count computed plans in place of their originals.")
@click.option("--only-prescription", "only_prescription_gy", type=float, metavar="GY")
@click.option("--only-position", metavar="HFS|HFP|…")
@click.option("--only-technique", metavar="IMRT|VMAT|…")
@case_options
@plan_option
@not_applicable_option
@show_name_option
@device_option
@job(text=lambda result: "\n\n".join(map(_match_text, result.cases)), omit=BULKY)
def match(**arguments: Any) -> object:
    """Rank the library's anatomies for each of CASES, predict its doses and set objectives.

    SOURCE is a library or, for the objectives alone, a protocol's file or built-in name.
    """
    from anatomyrt.workflows.planning.match import match_cases
    from anatomyrt.workflows.planning.options import CaseOptions, PredictionOptions, SearchOptions

    return match_cases(
        case_options=take(CaseOptions, arguments),
        search=take(SearchOptions, arguments),
        prediction=take(PredictionOptions, arguments),
        **arguments,
    )


def _prediction_text(case: "PredictedCase") -> str:
    if case.withheld:
        return f"{case.case}: No dose is predicted. {case.withheld}"
    rows = [
        [name, metric, p.expected, p.low, p.high]
        for name, by_metric in case.predictions.items()
        for metric, p in by_metric.items()
    ]
    lines = [f"{case.case}: A predicted dose, not a plan.", *case.warnings, *case.notes]
    lines += [table(["Structure", "Metric", "Expected", "Low", "High"], rows)]
    return "\n".join([*lines, *(f"Wrote {file}" for file in case.files)])


@plan.command()
@click.argument("library")
@click.argument("cases", nargs=-1, required=True, type=EXISTING)
@output_folder
@click.option("--match", type=EXISTING, help="Follow the review of one patient's saved match.")
@click.option("--computed", is_flag=True, help="Count computed plans in place of their originals.")
@click.option("--report/--no-report", default=True, help="Write report.html.")
@case_options
@plan_option
@not_applicable_option
@show_name_option
@job(text=lambda result: "\n\n".join(map(_prediction_text, result.cases)))
def predict(**arguments: Any) -> object:
    """Predict the 3D dose of each of CASES, with its uncertainty.

    DIR/CASE gets dose.nrrd, dose-uncertainty.nrrd, an RT Dose marked as a prediction, and a report.
    """
    from anatomyrt.workflows.planning.options import CaseOptions, SearchOptions
    from anatomyrt.workflows.planning.predict import predict_dose

    return predict_dose(
        case_options=take(CaseOptions, arguments),
        search=take(SearchOptions, arguments),
        **arguments,
    )


@plan.command()
@click.argument("match", type=EXISTING)
@_decision_option("--reject", "rejected", "Leave a match out.")
@_decision_option("--pin", "pinned", "Always count a match.")
@click.option(
    "--override",
    "overrides",
    multiple=True,
    metavar="OBJECTIVE=VALUE",
    callback=pairs(str),
    help='Such as "Rectum V45Gy[%]=30" or "SpinalCord Dmax <= 4000 cGy".',
)
@click.option(
    "--add", "added", multiple=True, help='A new objective, such as "Rectum V40Gy < 30%".'
)
@click.option("--rule", type=RULES, help=RULE_HELP)
@click.option("--combined/--by-organ", default=None, help=COMBINED_HELP)
@click.option("--reset", is_flag=True, help="Forget the earlier decisions.")
@click.option("--case", type=EXISTING, help="The patient. With --library, the report has pictures.")
@library_option
@not_applicable_option
@show_name_option
@click.option("--reviewer", default="", help="Who reviewed, for the report.")
@job(text=_match_text, omit=BULKY)
def review(**arguments: Any) -> object:
    """Record decisions in MATCH, the folder that `plan match -o` wrote."""
    from anatomyrt.workflows.planning.options import ReviewOptions
    from anatomyrt.workflows.planning.review import review_match

    return review_match(changes=take(ReviewOptions, arguments), **arguments)


@plan.command()
@click.argument("result", metavar="MATCH", type=EXISTING)
@click.option("--format", type=FORMATS, required=True)
@click.option("-o", "--output", "path", type=FILE, required=True, help="File to write.")
@click.option(
    "--existing",
    type=click.IntRange(min=0),
    default=0,
    help="How many objectives the Pinnacle trial has already.",
)
@click.option("--case", type=EXISTING, help="The patient, to export the helper structures too.")
@library_option
@show_name_option
@click.option("--patient-id", default="", help="Make a script refuse every other patient.")
@job(text=lambda result: "\n".join([*result.notes, f"Wrote {result.file}"]))
def export(**arguments: Any) -> object:
    """Write the objectives of MATCH, the folder that `plan match -o` or `plan auto` wrote.

    With --case, or from a plan, NAME-structures/RS.dcm is written beside them.
    """
    from anatomyrt.workflows.planning.export import export_objectives

    return export_objectives(**arguments)


@plan.command()
@click.argument("source")
@click.argument("case", nargs=-1, required=True, type=EXISTING)
@click.option(
    "-o", "--output", type=FOLDER, metavar="DIR", help="Save a report, or many plans' table."
)
@case_options
@plan_option
@relative_option
@sum_option
@not_applicable_option
@show_name_option
@workers_option
@job(text=_check_text)
def check(source: str, case: tuple[Path, ...], workers: int | None, **arguments: Any) -> object:
    """Judge a finished plan by its goals, its prediction and its matches.

    SOURCE is a library or, to judge the goals alone, a protocol file or a built-in name.
    CASE is a folder, or the plan's files named one by one; or many patients' folders.
    """
    from anatomyrt.workflows.cohort import one_or_many
    from anatomyrt.workflows.planning.check import check_cohort, check_plan
    from anatomyrt.workflows.planning.options import CaseOptions

    arguments["case_options"] = take(CaseOptions, arguments)
    return one_or_many(
        case,
        lambda: check_plan(source, case, **arguments),
        lambda: check_cohort(source, case, workers=workers, **arguments),
    )


def _plan_text(result: "PlanResult") -> str:
    from anatomyrt.planning.autoplan.result import delivery_text
    from anatomyrt.planning.verdicts import headline, worst_first

    goals = [
        [g.structure, str(g), g.hard, g.achieved, g.outcome, g.clinical, "; ".join(g.conflicts)]
        for g in worst_first(result.goals)
    ]
    opening = [f"{result.patient}: {headline(result)}", *result.findings, *result.warnings]
    targets = [[name, *row.values()] for name, row in result.targets.items()]
    spots = [
        [s.place, s.in_target, s.dose_gy, s.volume_cc, s.threshold_gy, s.position_mm]
        for s in result.hot_spots
    ]
    remarks = [
        result.verdict,
        f"{delivery_text(result)} on {result.settings.machine}, with {result.settings.beam}."
        " A research plan, not for treatment.",
        *(line for line in result.assumptions + result.notes if line not in opening),
        *(f"Wrote {file}" for file in result.files),
    ]
    parts = [
        "\n".join(opening),
        table(["Structure", "Goal", "Hard", "Achieved", "Result", "Clinical", "Conflicts"], goals),
        table(["Target", "D98%", "D95%", "D50%", "D2%", "Homogeneity", "Conformity"], targets),
        table(["Hot spot", "In a target", "Gy", "cc", "Above (Gy)", "LPS (mm)"], spots),
        "\n".join(remarks),
    ]
    return "\n\n".join(parts)


@plan.command()
@click.argument("library", metavar="SOURCE")
@click.argument("case", type=EXISTING)
@output_folder
@click.option("--match", type=EXISTING, help="Use the objectives of a saved, reviewed match.")
@click.option("--rule", type=RULES, help=RULE_HELP)
@click.option("--computed", is_flag=True, help="Count computed plans in place of their originals.")
@beam_option
@click.option("--technique", type=click.Choice(["imrt", "vmat"], False), default="imrt")
@click.option(
    "--machine", metavar="M", help="millennium-120, hd-120, agility, or a machine's file."
)
@click.option(
    "--arcs",
    metavar="N | START:STOP,...",
    help="How many full arcs, or each one's gantry angles.  [default: 2]",
)
@click.option("--segments", type=int, default=12, help="The most for each field.")
@click.option(
    "--push/--no-push", "spare_organs", default=True, help="Spare organs beyond their objectives."
)
@click.option("--reviewer", default="", help="Who reviewed, for the report.")
@density_option
@ct_curve_option
@not_applicable_option
@show_name_option
@case_options
@plan_option
@device_option
@job(text=_plan_text, omit=("dvhs", "clinical_dvhs", "volume_percent"))
def auto(**arguments: Any) -> object:
    """Make a plan for CASE.

    SOURCE is a protocol's file or built-in name, or a library of past plans.
    """
    from anatomyrt.workflows.planning.auto import PlanOptions, PlanOutputs, plan_case
    from anatomyrt.workflows.planning.options import CaseOptions, SearchOptions

    return plan_case(
        options=take(PlanOptions, arguments),
        case_options=take(CaseOptions, arguments),
        search=take(SearchOptions, arguments),
        outputs=take(PlanOutputs, arguments),
        **arguments,
    )
