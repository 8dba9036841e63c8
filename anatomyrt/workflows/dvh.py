"""Dose-volume histograms and metrics of one case, or of many."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from anatomyrt.arguments import checked
from anatomyrt.arrays import Array
from anatomyrt.dose.dvh import compute_dvh
from anatomyrt.dose.dvh.goals import Goal
from anatomyrt.dose.dvh.grammar import is_goal, parse_goal
from anatomyrt.dose.dvh.histogram import Dvh
from anatomyrt.dose.dvh.metrics import Metric
from anatomyrt.dose.dvh.result import DvhResult, StructureMetrics
from anatomyrt.errors import Hint, InputError
from anatomyrt.io.cases import CaseSource, Paths, as_paths, read_case
from anatomyrt.io.dicom.patient import patient_label
from anatomyrt.io.dicom.prescription import reference_dose
from anatomyrt.io.storage.outputs import claim_folder
from anatomyrt.io.tables import write_table
from anatomyrt.planning.case import Case
from anatomyrt.planning.definitions import implied_definition
from anatomyrt.planning.names import TARGET_TYPES, map_names, standard_name
from anatomyrt.planning.protocol import Derived, Protocol
from anatomyrt.planning.roles import with_derived
from anatomyrt.planning.roles.organs import find_body
from anatomyrt.planning.verdicts import judge_alone
from anatomyrt.progress import Progress, silent, span
from anatomyrt.results import Result
from anatomyrt.verdicts import NOT_JUDGED
from anatomyrt.workflows.cohort import FailedCase, claim_table, for_each_case, write_cohort_table

DEFAULT_METRICS = ("Dmin", "Dmean", "Dmax", "D98%", "D95%", "D50%", "D2%")
FILES = ("metrics.csv", "dvh.csv", "report.html")
COHORT_COLUMNS = (
    *("case", "patient", "structure", "standard_name", "volume_cc", "uncovered_cc"),
    *("metric", "value", "unit", "verdict", "note"),
)
MAX_CURVE_ROWS = 2000  # Gives steps of 0.1 Gy for doses from 20 to 200 Gy.
MIN_NOTED_UNCOVERED = 0.001
"""A smaller share of a structure outside the dose grid is within the sampling error."""


class CohortDvh(Result):
    """The dose-volume metrics of many cases.

    Attributes:
        cases: Each case's metrics, in the order of the paths.
        failed: The cases that could not be read, with the reasons.
        table: The CSV's path, if one was written.
    """

    cases: list[DvhResult]
    failed: list[FailedCase]
    table: str | None


@dataclass(frozen=True)
class _Request:
    metrics: dict[str, Metric]
    goals: dict[str, Goal]
    structures: Sequence[str]
    prescription_gy: float | None
    show_name: bool

    @classmethod
    def of(
        cls, texts: Sequence[str], structures: Sequence[str], gy: float | None, show_name: bool
    ) -> "_Request":
        if gy is not None and not 0 < gy < math.inf:
            raise InputError("The prescription must be above 0 Gy.")
        goals = {text: parse_goal("", text) for text in texts if is_goal(text)}
        metrics = {
            t: Metric.parse(goals[t].metric if t in goals else t) for t in texts or DEFAULT_METRICS
        }
        for metric in metrics.values():
            metric.require_complete()
        return cls(metrics, goals, structures, gy, show_name)


def dose_volume_histograms(
    paths: Paths,
    metrics: Sequence[str] = (),
    structures: Sequence[str] = (),
    output: Path | None = None,
    plan: str | None = None,
    prescription_gy: float | None = None,
    relative_gy: float | None = None,
    report: bool = True,
    progress: Progress = silent,
    *,
    sum_plans: bool = False,
    show_name: bool = False,
    fractions: int | None = None,
) -> DvhResult:
    """The metrics of every structure, or of those named. `output` gets tables and a report."""
    request = _Request.of(metrics, structures, prescription_gy, show_name)
    claim = claim_folder(output, "DVH report", FILES, as_paths(paths)) if output else None
    case = read_case(
        paths,
        plan=plan,
        ct=False,
        need_dose=True,
        fractions=fractions,
        relative_gy=relative_gy,
        sum_plans=sum_plans,
        progress=span(progress, 0, 0.3),
    )
    case = _with_defined(case, structures)
    result, dvhs = _measure(case, _chosen(case, structures), request, span(progress, 0.3, 1))
    if claim:
        assert case.dose is not None
        levels = dose_levels(float(case.dose.values.max()))
        curves = {name: dvh.curve(levels) for name, dvh in dvhs.items() if dvh.covered_cc}
        with claim.write() as folder:
            _write_tables(folder, result, levels, curves)
            if report:
                from anatomyrt.reports.dvh import write_dvh_report

                write_dvh_report(folder / "report.html", result, levels, curves)
    return result


@checked
def cohort_dvh(
    paths: Paths,
    metrics: Sequence[str] = (),
    structures: Sequence[str] = (),
    output: str | Path | None = None,
    *,
    plan: str | None = None,
    prescription_gy: float | None = None,
    fractions: int | None = None,
    relative_gy: float | None = None,
    show_name: bool = False,
    workers: int | None = None,
    progress: Progress = silent,
) -> CohortDvh:
    """Measure dose-volume metrics in many patients, in parallel.

    Args:
        paths: Folders of DICOM exports or case folders, searched at any depth.
        metrics: Such as "Dmean", or goals such as "V95% >= 98". The default is a usual set.
        structures: Only these, however each patient's files spell them.
        output: A folder for cohort.csv: a row for each case, structure and metric.
        plan: Of each patient, only the plan with this label.
        prescription_gy: What 100% is, in place of each plan's.
        fractions: The number of fractions for EQD2, in place of each plan's.
        relative_gy: The dose that a value of 1 stands for, in a dose of relative units.
        show_name: Put each patient's DICOM name and id beside the case id.
        workers: The number of local processes. The default is one for each core.
        progress: Called with the fraction done and a message.

    Returns:
        Each case's metrics. A case that cannot be read never stops the others.
    """
    request = _Request.of(metrics, structures, prescription_gy, show_name)
    claim = claim_table(output, "cohort DVH table", as_paths(paths))
    job = partial(_measure_source, request, fractions, relative_gy)
    cases, failed = for_each_case(job, paths, plan, workers, progress)
    rows = [
        [
            *(case.case, case.patient, name, standard_name(name), row.volume_cc, row.uncovered_cc),
            *(text, value, request.metrics[text].result_unit, row.verdicts.get(text), row.problem),
        ]
        for case in cases
        for name, row in case.structures.items()
        for text, value in row.metrics.items()
    ]
    table = write_cohort_table(claim, COHORT_COLUMNS, rows, failed)
    return CohortDvh(cases=cases, failed=failed, table=table)


def _measure_source(
    request: _Request, fractions: int | None, relative_gy: float | None, source: CaseSource
) -> DvhResult:
    case = source.read(ct=False, need_dose=True, fractions=fractions, relative_gy=relative_gy)
    case = _with_defined(case, request.structures)
    mapped = map_names(case.structures, request.structures)
    found = {
        n: [n] if n in case.structures else mapped.found.get(n, []) for n in request.structures
    }
    names = [name for own in found.values() for name in own] if found else list(case.structures)
    result = _measure(case, list(dict.fromkeys(names)), request, silent)[0]
    absent = {
        name: StructureMetrics(
            volume_cc=math.nan,
            uncovered_cc=math.nan,
            problem=f"No {name} was found for certain.",
            metrics=dict.fromkeys(request.metrics, math.nan),
            verdicts=dict.fromkeys(request.goals, NOT_JUDGED),
        )
        for name, own in found.items()
        if not own
    }
    return replace(result, structures=result.structures | absent)


def _with_defined(case: Case, names: Sequence[str]) -> Case:
    """With the structures that names such as "Lungs - GTV" define."""
    implied = {name: implied_definition(name) for name in names if name not in case.structures}
    derived = tuple(Derived(name, text) for name, text in implied.items() if text)
    return with_derived(case, Protocol("", 1, (), (), derived=derived))


def _measure(
    case: Case, names: Sequence[str], request: _Request, progress: Progress
) -> tuple[DvhResult, dict[str, Dvh]]:
    prescription_gy = request.prescription_gy
    parsed = {
        t: replace(m, fractions=m.fractions or case.fractions) for t, m in request.metrics.items()
    }
    relative = [text for text, metric in parsed.items() if metric.needs_prescription]
    if relative and case.untied_gy and not prescription_gy:
        stated = sorted({*case.untied_gy, *case.prescription_gy.values()})
        raise InputError(
            f"{relative[0]} is relative to the prescription, and the files leave that open (they "
            f"state {', '.join(f'{gy:g}' for gy in stated)} Gy)",
            Hint("give it", "prescription_gy"),
        )
    for text, metric in parsed.items():
        if metric.alpha_beta_gy and not metric.fractions:
            cause = f"{text} depends on the number of fractions, and the files state no single one"
            raise InputError(cause, Hint("give it", "fractions"))
    reference_gy = prescription_gy or max(case.prescription_gy.values(), default=None)
    indices = [text for text, metric in parsed.items() if metric.is_index]
    body = find_body(case, list(case.structures), {}) if indices else None
    rows, dvhs, notes = {}, {}, list(case.notes)
    assert case.dose is not None
    for number, name in enumerate(names):
        progress(number / len(names), f"Sampling {name}")
        dvh = compute_dvh(case.structures[name], case.dose, case.structures.get(body or ""))
        own_gy = prescription_gy or (reference_dose(case, name) if relative else None)
        unprescribed = bool(relative and reference_gy and not own_gy)
        # An index describes a target, or a structure that was asked for by name.
        has_index = (
            request.structures
            or name in case.prescription_gy
            or standard_name(name) in TARGET_TYPES
        )
        skipped = [*(relative if unprescribed else ()), *(() if has_index else indices)]
        values = {
            text: math.nan if text in skipped else dvh.metric(metric, own_gy)
            for text, metric in parsed.items()
        }
        if unprescribed:
            notes.append(
                f"The files prescribe no dose to {name}, so it has no {' or '.join(relative)}: "
                "choose that structure alone, and give its prescription."
            )
        elif relative and own_gy != reference_gy:
            notes.append(f"For {name}, 100% is {own_gy:g} Gy.")
        verdicts = dict.fromkeys(request.goals, NOT_JUDGED) | {
            text: judge_alone(goal.absolute(own_gy or 0, parsed[text].fractions or 0), dvh)
            for text, goal in request.goals.items()
            if text not in skipped
        }
        rows[name] = StructureMetrics(
            volume_cc=dvh.volume_cc,
            uncovered_cc=dvh.uncovered_cc,
            problem=case.structures[name].problem,
            metrics=values,
            verdicts=verdicts,
        )
        notes += coverage_notes(name, dvh)
        dvhs[name] = dvh
    if relative and reference_gy:
        notes.append(f"100% is {reference_gy:g} Gy, unless a note says otherwise.")
    if not any(d.covered_cc for d in dvhs.values()) and any(d.volume_cc for d in dvhs.values()):
        notes.append("No structure lies in the dose grid: check that the files belong together.")
    result = DvhResult(
        case=case.id,
        patient=patient_label(case.id, case.origin, request.show_name),
        prescription_gy=reference_gy,
        structures=rows,
        synthetic=case.synthetic,
        notes=notes,
    )
    return result, dvhs


def _write_tables(folder: Path, result: DvhResult, levels: Array, curves: dict[str, Array]) -> None:
    columns, rows = result.table()
    write_table(folder / "metrics.csv", [*columns, "patient"], ([*r, result.patient] for r in rows))
    cells = np.column_stack([levels, *curves.values()]).round(4).tolist()
    write_table(folder / "dvh.csv", ["dose_gy", *(f"{name} [%]" for name in curves)], cells)


def _chosen(case: Case, names: Sequence[str]) -> list[str]:
    for name in names:
        if name not in case.structures:
            known = ", ".join(case.structures)
            raise InputError(f"No structure is named {name!r}: choose from {known}.")
    return list(names or case.structures)


def dose_levels(highest_gy: float) -> Array:
    """From zero to past the highest dose, in round steps."""
    step = 10.0 ** math.ceil(math.log10(max(highest_gy, 0.1) / MAX_CURVE_ROWS))
    return np.arange(int(highest_gy / step) + 2) * step


def coverage_notes(name: str, dvh: Dvh) -> list[str]:
    if dvh.uncovered_cc <= MIN_NOTED_UNCOVERED * dvh.volume_cc:
        return []
    if not dvh.covered_cc:
        return [f"{name} lies wholly outside the dose grid, so it has no metrics."]
    return [
        f"{dvh.uncovered_cc:.2f} cc ({dvh.uncovered_cc / dvh.volume_cc:.1%}) of {name} lies "
        "outside the dose grid. Its metrics describe the rest."
    ]
