"""Both jobs on built-in phantoms, from DICOM to reports and a page that links them."""

from pathlib import Path

from anatomyrt.io.storage.outputs import claim_file
from anatomyrt.motion.validation.leave_one_out import NO_MOTION
from anatomyrt.progress import Progress, silent, span
from anatomyrt.reports.demo import Finding, write_demo_page
from anatomyrt.results import Result
from anatomyrt.workflows.motion.build import build
from anatomyrt.workflows.motion.options import FourDCTOptions
from anatomyrt.workflows.motion.phantom import thorax_phantom
from anatomyrt.workflows.motion.strategies import strategies
from anatomyrt.workflows.motion.track import track
from anatomyrt.workflows.motion.validate import validate
from anatomyrt.workflows.planning.auto import DICOM_FOLDER, PlanOptions, plan_case
from anatomyrt.workflows.planning.match import match_cases
from anatomyrt.workflows.planning.predict import predict_dose
from anatomyrt.workflows.planning.recalculate import recalculate_plan
from anatomyrt.workflows.planning.review import REPORT_FILE
from anatomyrt.workflows.planning.sample import LIBRARY_SIZE, make_sample

VOXEL_MM = (3.0, 3.0, 3.0)
FILMED_CYCLE = 3
"""Slower and deeper than the breathing that the 4DCT saw."""
PLAN = PlanOptions(machine="millennium-120")


class MotionDemo(Result):
    tumour_centre_error_mm: dict[str, float]
    report: Path
    tracking_report: Path
    findings: list[Finding]


class PlanningDemo(Result):
    best_target_dice: float
    goals: int
    goals_passed: int
    report: Path
    match_report: Path
    findings: list[Finding]


class Demo(Result):
    motion: MotionDemo
    planning: PlanningDemo
    page: Path
    synthetic: bool = True


def run_demo(output: Path, progress: Progress = silent) -> Demo:
    page = output / "index.html"
    claim = claim_file(page, "demo page")
    motion = _motion(output / "motion", span(progress, 0, 0.4))
    planning = _planning(output / "planning", span(progress, 0.4, 1))
    with claim.write() as scratch:
        write_demo_page(scratch, output, motion.findings, planning.findings)
    return Demo(motion=motion, planning=planning, page=page)


def _motion(folder: Path, progress: Progress) -> MotionDemo:
    phantom = thorax_phantom(
        folder / "phantom",
        voxel_mm=VOXEL_MM,
        frames_cycle=FILMED_CYCLE,
        progress=span(progress, 0, 0.1),
    )
    fourdct, model = phantom.fourdct, folder / "thorax.model"
    compared, tracked = folder / "strategies", folder / "tracking"
    options = FourDCTOptions(cache=folder / "cache")
    build(fourdct, model, options=options, progress=span(progress, 0.1, 0.45))
    choices = strategies(fourdct, compared, options=options, progress=span(progress, 0.45, 0.6))
    validation = validate(fourdct, folder, options=options, progress=span(progress, 0.6, 0.95))
    run = track(model, phantom.frames, tracked, contours_every=10, progress=span(progress, 0.95, 1))
    means = validation.structures[validation.judged_targets[0]].means
    errors = {method: row.centre_mm for method, row in means.items()}
    ptv_cc = {row.strategy: row.ptv_cc for row in choices.strategies}
    findings = [
        Finding(
            title="Motion strategies",
            text=f"The PTV is {ptv_cc['itv']:.0f} cc from an ITV, {ptv_cc['mid-position']:.0f} cc "
            f"at the mid-position and {ptv_cc['phase-gating']:.0f} cc gated.",
            report=compared / REPORT_FILE,
            command="motion strategies",
        ),
        Finding(
            title="Motion model",
            text=f"The skin places the tumour to {errors['SurMod']:.1f} mm on held-out phases; "
            f"ignoring motion, {errors[NO_MOTION]:.1f} mm.",
            report=folder / REPORT_FILE,
            command="motion validate",
        ),
        Finding(
            title="Tracking",
            text=f"{run.tracked} of {run.frames} camera frames tracked, at "
            f"{run.frame_ms['median']:.1f} ms each, with the gate open on {run.gate_open}.",
            report=tracked / REPORT_FILE,
            command="motion track",
        ),
    ]
    return MotionDemo(
        tumour_centre_error_mm=errors,
        report=folder / REPORT_FILE,
        tracking_report=tracked / REPORT_FILE,
        findings=findings,
    )


def _planning(folder: Path, progress: Progress) -> PlanningDemo:
    sample = make_sample(folder / "phantoms", span(progress, 0, 0.65))
    library, patient = sample.library, sample.patient
    matched, recalculated = folder / "match", folder / "recalculation"
    matches = match_cases(library, [patient], output=matched, progress=span(progress, 0.65, 0.7))
    (predicted,) = predict_dose(
        library, [patient], folder / "prediction", matched, progress=span(progress, 0.7, 0.75)
    ).cases
    plan = plan_case(
        library, patient, folder, matched, options=PLAN, progress=span(progress, 0.75, 0.9)
    )
    exported = [folder / DICOM_FOLDER, patient / "CT"]
    again = recalculate_plan(exported, recalculated, progress=span(progress, 0.9, 1)).comparison
    assert again is not None
    dice, gamma = matches.cases[0].ranking[0].dice, again.gamma[-1]
    rectum = predicted.predictions["Rectum"]["Dmean"]
    findings = [
        Finding(
            title="Matches",
            text=f"The closest of {LIBRARY_SIZE} past plans has a target Dice of {dice:.2f}.",
            report=matched / REPORT_FILE,
            command="plan match",
        ),
        Finding(
            title="Predicted dose",
            text=f"A dose in every voxel; the rectum's mean is {rectum.expected:.1f} Gy "
            f"(80% band {rectum.low:.1f} to {rectum.high:.1f}).",
            report=folder / "prediction" / predicted.case / REPORT_FILE,
            command="plan predict",
        ),
        Finding(
            title="Automatic plan",
            text=f"{plan.goals_passed} of {len(plan.goals)} goals met on a Millennium 120, "
            f"with {plan.mu:.0f} MU a fraction.",
            report=folder / REPORT_FILE,
            command="plan auto",
        ),
        Finding(
            title="Recalculation",
            text=f"The exported RT Plan gives its dose back: {gamma.pass_percent:.1f}% pass "
            f"gamma at {gamma.percent:g}%/{gamma.distance_mm:g} mm.",
            report=recalculated / REPORT_FILE,
            command="plan recalculate",
        ),
    ]
    return PlanningDemo(
        best_target_dice=dice,
        goals=len(plan.goals),
        goals_passed=plan.goals_passed,
        report=folder / REPORT_FILE,
        match_report=matched / REPORT_FILE,
        findings=findings,
    )
