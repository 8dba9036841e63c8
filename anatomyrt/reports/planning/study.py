"""The reports of the planning studies. The first has the paper's Table 4 and Figure 6."""

from pathlib import Path

import numpy as np

from anatomyrt.planning.autoplan.study import (
    ARMS,
    BASELINE,
    CONTROL,
    V50,
    ArmStatistics,
    PlanningStudy,
    StudyRow,
)
from anatomyrt.planning.autoplan.study.quality import (
    BEST,
    GOOD_LAXNESS,
    LAX,
    LAXNESS_BETA,
    ORGANS,
    PLANNER,
    POOR_LAXNESS,
    QUALITY_ARMS,
    RECOVERY_COLUMNS,
    QualityStudy,
    recovery_rows,
)
from anatomyrt.planning.autoplan.study.rules import (
    ORGANS_MEAN,
    RULE_ARMS,
    RuleStudy,
    arm_title,
    difference_table,
    paired,
)
from anatomyrt.reports.page import Facts, Picture, Section, Table, Text, write_report
from anatomyrt.reports.plots import COLOURS, figure

SIGNIFICANT = 0.05  # As in the paper.
MARKERS = "^oxv"


def write_study_report(path: Path, result: PlanningStudy | RuleStudy | QualityStudy) -> None:
    if isinstance(result, RuleStudy):
        _write_rule_study(path, result)
    elif isinstance(result, QualityStudy):
        _write_quality_study(path, result)
    else:
        _write_planning_study(path, result)


def _write_rule_study(path: Path, result: RuleStudy) -> None:
    design = {
        "Patients": result.patients,
        "Dose grid": f"{result.grid_mm:g} mm" if result.grid_mm else "as in an automatic plan",
        "Coverage": "each plan is scaled so that its least covered target's D95% is prescribed",
        "Goals": "counted before that scaling",
        "Organs": "the mean over a patient's organs",
        "Units": "doses in Gy, and MU for one fraction",
        "Differences": "an arm minus another with the same sparing; paired, with 95% intervals",
        RULE_ARMS[CONTROL]: "the predictions' average for all: " + "; ".join(result.tightened),
    }
    skipped = [
        Text(f"{case} is left out. {why}", "warning") for case, why in result.skipped.items()
    ]
    sections = [
        Section("Design", [Facts(design), *skipped]),
        Section("Patient by patient", [_gains(result)]),
    ]
    for name, count in {row.measure: row.patients for row in result.table}.items():
        table = Table(*difference_table(result, name), f"{count} patients.")
        sections.append(Section(name, [table]))
    subtitle = f"{result.protocol} protocol"
    write_report(path, "Study of the objectives", sections, subtitle, synthetic=result.synthetic)


def _gains(result: RuleStudy) -> Picture:
    plans = list(result.plans.values())
    first, *arms = plans[0]
    page, axes = figure(height=1 + 0.3 * len(arms))
    for place, arm in enumerate(arms):
        own, base = ([plan[a][ORGANS_MEAN] for plan in plans] for a in (arm, first))
        axes.plot(np.subtract(own, base), [place] * len(own), ".", color="#9aa3ab")
        gain = paired(own, base)
        axes.errorbar(gain.mean, place, xerr=gain.high - gain.mean, fmt="o", color=COLOURS[0])
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_yticks(range(len(arms)), map(arm_title, arms))
    axes.set_xlabel(f'Change in mean organ dose from "{arm_title(first)}" (Gy)')
    axes.set_ylim(len(arms) - 0.5, -0.5)
    return Picture.of(page, "Each patient, and the mean with its 95% interval.")


def _write_quality_study(path: Path, result: QualityStudy) -> None:
    design = {
        "Library": f"{result.patients} phantoms, each with a planner's plan",
        QUALITY_ARMS[BEST]: "asks for the rectum's and bladder's overlap limits, in V45 and Dmean",
        QUALITY_ARMS[LAX]: "has no objective for the rectum or bladder",
        QUALITY_ARMS[PLANNER]: f"a mixture, whose share of the latter is Beta{LAXNESS_BETA}",
        "Replanned": f"{result.replanned} other phantoms by each rule, with no extra sparing",
        RULE_ARMS[CONTROL]: "the predictions' average for all: " + "; ".join(result.tightened),
    }
    gap = (
        "Means over the rectum and bladder, where 96% of the target gets 50 Gy. The gap is from "
        "the planners' plans to the best, and has a 95% bootstrap interval."
    )
    grades = (
        f"A good plan's share is under {GOOD_LAXNESS:g}, and a poor one's over {POOR_LAXNESS:g}."
    )
    audit = [[each.quality, each.plans, each.flagged] for each in result.audit]
    sections = [
        Section("Design", [*map(Text, result.notes), Facts(design)]),
        Section("What each rule recovers", [Table(RECOVERY_COLUMNS, recovery_rows(result), gap)]),
        Section("The audit", [Table(["Quality", "Plans", "Could be better"], audit, grades)]),
    ]
    write_report(path, "Study of plan quality", sections, "Cervix phantoms", synthetic=True)


def _write_planning_study(path: Path, result: PlanningStudy) -> None:
    design = {
        "Template": f"{result.patients} phantoms planned by the protocol's objectives",
        "Replanned": f"{result.replanned} of them at random, each matched against the others",
        ARMS["paper"]: "the best of three matches sets the rectum's and bladder's objectives",
        ARMS["default"]: "the default objectives, from the predicted band",
        ARMS[CONTROL]: "one set for all, the prediction's average: " + "; ".join(result.tightened),
        ARMS["pushed"]: "the default plan: the only arm that spares organs beyond their objectives",
    }
    caption = (
        "Mean ± SD, with the p of a paired t-test against the template plans; marked below 0.05, "
        "with no correction for multiple tests. Doses are in Gy. The target's V50 is as planned; "
        "for every other row each plan was scaled so that 96% of the target gets 50 Gy."
    )
    organs = [row for row in result.table if row.structure in ORGANS]
    control = "The gain from personal objectives, over equally tight ones that all patients share."
    sections = [
        Section("Design", [*map(Text, result.notes), Facts(design)]),
        Section("Against the template (Table 4)", [_table(result.table, BASELINE, caption)]),
        Section("Against the tightened template", [_table(organs, CONTROL, control)]),
        Section("Patient by patient (Figure 6)", [_figure_6(result)]),
    ]
    write_report(path, "Planning study", sections, "Cervix phantoms", synthetic=True)


def _table(rows: list[StudyRow], reference: str, caption: str) -> Table:
    arms = [reference, *(arm for arm in ARMS if arm != reference)]
    header = ["Structure", "Metric", *(ARMS.get(arm, "Template") for arm in arms)]
    cells = [[r.structure, r.metric, *(_cell(r.arm(a), reference) for a in arms)] for r in rows]
    return Table(header, cells, caption)


def _cell(arm: ArmStatistics, reference: str) -> Text:
    spread = f"{arm.mean:.2f}\u00a0±\u00a0{arm.sd:.2f}"
    p = arm.p_control if reference == CONTROL else arm.p
    if p is None:
        return Text(spread)
    shown = "<0.001" if p < 0.001 else f"={p:.3f}"
    return Text(f"{spread} (p{shown})", "warning" if p < SIGNIFICANT else "plain")


def _figure_6(result: PlanningStudy) -> Picture:
    plans = list(result.plans.values())
    numbers = range(1, len(plans) + 1)
    page, panels = figure(len(ORGANS), height=3.0, sharex=True)
    for axes, organ in zip(panels, ORGANS, strict=True):
        values = {arm: [plan[arm][f"{organ} {V50}"] for plan in plans] for arm in (BASELINE, *ARMS)}
        axes.plot(numbers, values[BASELINE], "s", color="black", label="Template")
        for (arm, title), marker, colour in zip(ARMS.items(), MARKERS, COLOURS, strict=False):
            axes.plot(numbers, values[arm], marker, color=colour, fillstyle="none", label=title)
        axes.set(ylabel=f"{organ} V50 (%)", xticks=numbers, ylim=(0, None))
    panels[-1].set_xlabel("Patient")
    page.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=5)
    return Picture.of(page, "The volume that gets 50 Gy, at equal target coverage.")
