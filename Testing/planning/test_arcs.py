"""Plans on real machines: their limits hold in the RT Plan, which reads as a clinical one does."""

import json
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pydicom
import pytest

from anatomyrt.arrays import CPU
from anatomyrt.dose.engine.delivery import ControlPoints, delivered_fluences
from anatomyrt.dose.engine.fields import Field
from anatomyrt.dose.engine.kernels import generic_beam
from anatomyrt.dose.engine.machines import BUILT_IN, built_in_machine
from anatomyrt.dose.optimisation.apertures import StepAndShoot
from anatomyrt.dose.optimisation.arc_apertures import ArcLayout
from anatomyrt.dose.optimisation.arc_sequencing import Sectors
from anatomyrt.dose.optimisation.arcs import arcs_of
from anatomyrt.dose.optimisation.beamlets import open_beamlets
from anatomyrt.dose.optimisation.complexity import aperture_complexity, plan_seconds
from anatomyrt.dose.optimisation.sequencing import sequence
from anatomyrt.errors import InputError
from anatomyrt.io.cases.folder import write_case_folder
from anatomyrt.io.dicom.beams import read_beams
from anatomyrt.io.images import read_volume
from anatomyrt.io.machine_file import read_machine
from anatomyrt.io.protocol_file import read_protocol
from anatomyrt.planning.autoplan import delivery
from anatomyrt.planning.autoplan.density import with_densities
from anatomyrt.planning.autoplan.planner import make_plan
from anatomyrt.planning.autoplan.settings import PlannerSettings
from anatomyrt.planning.roles import assign_roles
from anatomyrt.workflows.machine import make_machine
from Testing.devices import StrictGpu
from Testing.planning.small_pelvis import patient

PROTOCOL = """
name = "small"
fractions = 25
[beams]
gantry_deg = [0, 72, 144, 216, 288]
[targets.PTV]
dose_gy = 50
hard_limits = ["D99% >= 47.5", "D1% <= 55"]
[organs.Rectum]
goals = ["Dmean <= 25"]
[organs.SpinalCord]
hard_limits = ["Dmax <= 20"]
"""
WIDE_TARGET = np.random.default_rng(0).uniform(-1, 1, (20_000, 3)) * (95, 40, 80)
"""Wider than a Varian's leaves can span, and reaching a Millennium's 10 mm leaves."""


def check_limits(beam, machine):
    left, right = beam.leaves_mm.swapaxes(0, 1)
    is_arc = np.ptp(beam.gantry_deg) > 0
    assert beam.boundaries_mm.tolist() == list(machine.boundaries_mm)
    assert (right - left).min() >= (
        machine.min_gap_mm if is_arc else machine.min_static_gap_mm
    ) - 1e-9
    # In an arc the leaves' carriages stand still.
    assert np.ptp(beam.leaves_mm, axis=(0, 2) if is_arc else 2).max() <= machine.leaf_span_mm
    x1, x2, y1, y2 = beam.jaws_mm[0]
    assert max(x1, -x2) <= machine.x_overtravel_mm
    if is_arc:
        assert (np.diff(beam.mu) / abs(np.diff(beam.gantry_deg))).min() >= machine.min_mu_per_deg
    else:
        areas = (right - left) @ np.diff(beam.boundaries_mm.clip(y1, y2))
        assert areas.min() >= 400
        assert np.diff(beam.mu)[::2].min() >= 2


@pytest.fixture(scope="module")
def folder(tmp_path_factory, cli):
    """A prone patient, with a plan of each technique."""
    folder = tmp_path_factory.mktemp("arcs")
    (folder / "small.toml").write_text(PROTOCOL)
    write_case_folder(folder / "case", replace(patient(), position="HFP"))
    words = "plan", "auto", folder / "small.toml", folder / "case", "-o"
    arcs = "--technique", "vmat", "--arcs", "300:100,100:300"
    cli(*words, folder / "vmat", "--machine", "millennium-120", *arcs)
    cli(*words, folder / "imrt", "--machine", "agility")
    return folder


def saved(folder):
    return json.loads((folder / "plan.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize(("technique", "name"), [("vmat", "millennium-120"), ("imrt", "agility")])
def test_the_export_is_deliverable_and_gives_the_reported_dose(folder, cli, technique, name):
    result, machine = saved(folder / technique), built_in_machine(name)
    assert result["goals_passed"] == 4
    assert (result["settings"]["technique"], result["settings"]["machine"]) == (
        technique,
        machine.name,
    )
    beams = [beam.points for beam in read_beams(folder / technique / "dicom/RP.dcm")]
    for beam in beams:
        check_limits(beam, machine)
    assert result["mu"] == pytest.approx(sum(beam.mu[-1] for beam in beams))
    assert result["delivery_seconds"] == pytest.approx(plan_seconds(beams, machine), rel=1e-4)
    cli("plan", "recalculate", folder / technique / "dicom", "-o", folder / f"{technique}-again")
    ours, again = (read_volume(folder / f"{technique}{end}/dose.nrrd") for end in ("", "-again"))
    treated = ours.values > 25
    differences = again.sample(ours.grid.centres(treated)) - ours.values[treated]
    assert np.percentile(abs(differences), 99) < 0.5


def test_arcs_turn_as_asked(folder):
    plan = pydicom.dcmread(folder / "vmat/dicom/RP.dcm")
    for beam, ends, way in zip(
        plan.BeamSequence, ([300, 100], [100, 300]), ("CW", "CC"), strict=True
    ):
        first, *_, last = points = beam.ControlPointSequence
        assert [first.GantryAngle, last.GantryAngle] == ends
        assert [p.GantryRotationDirection for p in points] == [way] * (len(points) - 1) + ["NONE"]
    assert [[b["gantry_deg"], b["stop_deg"]] for b in saved(folder / "vmat")["beams"]] == [
        [300, 100],
        [100, 300],
    ]


@pytest.mark.parametrize(
    ("technique", "file"), [("vmat", "millennium-vmat"), ("imrt", "millennium-step-and-shoot")]
)
def test_the_export_states_what_a_clinical_plan_does(folder, real_data, technique, file):
    ours = pydicom.dcmread(folder / technique / "dicom/RP.dcm").BeamSequence[0]
    theirs = pydicom.dcmread(real_data / f"clinical-plans/{file}.dcm").BeamSequence[0]
    same = (
        "BeamType RadiationType PrimaryDosimeterUnit SourceAxisDistance PrimaryFluenceModeSequence"
    )
    assert [ours.get(k) for k in same.split()] == [theirs.get(k) for k in same.split()]
    for index in (0, 1, -1):
        own, clinical = (set(beam.ControlPointSequence[index].dir()) for beam in (ours, theirs))
        optional = ("TableTopPitch", "TableTopRoll", "ReferencedDoseReference")
        assert own == {keyword for keyword in clinical if not keyword.startswith(optional)}


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="dicom3tools is not installed.")
@pytest.mark.parametrize("technique", ["vmat", "imrt"])
def test_the_export_is_valid(folder, technique):
    done = subprocess.run(["dciodvfy", folder / technique / "dicom/RP.dcm"], capture_output=True)
    assert b"RTPlan" in done.stderr
    assert b"Error" not in done.stderr


def test_arcs_are_typed_alike_everywhere():
    listed = arcs_of("vmat", ["181:30", "30:181"])
    assert arcs_of("vmat", "181:30,30:181") == arcs_of("vmat", " 181:30; 30:181;") == listed
    assert arcs_of("vmat", "3") == arcs_of("vmat", 3)


def sectors_round(target, machine, arcs=2):
    layout = ArcLayout(arcs_of("vmat", arcs))
    fields = [Field.aimed((0, 0, 0), angle, 0, 10) for angle in layout.gantry_deg]
    return Sectors(layout, *open_beamlets(fields, target, machine))


@pytest.mark.parametrize("name", BUILT_IN)
def test_any_leaf_positions_are_brought_within_the_limits(name):
    machine, random = built_in_machine(name), np.random.default_rng(1)
    layout = ArcLayout(arcs_of("vmat", ["181:179", "179:181", "200:340"]))
    fields = [Field.aimed((0, 0, 0), angle, 0, 10) for angle in layout.gantry_deg]
    grid, usable = open_beamlets(fields, WIDE_TARGET, machine)
    sectors = Sectors(layout, grid, usable)
    rough = sectors.usable * random.uniform(0, 800, sectors.usable.shape)
    arcs = sectors.sequenced(rough, machine, 25, 2).scaled(1, 25, 2, 1.05)
    swept = sequence(
        usable[:3] * random.uniform(0, 2000, usable[:3].shape), usable[:3], grid, 6, machine
    )
    for shapes in (arcs, StepAndShoot.of(swept, usable[:3], machine, 50.1).settled()):
        shaken = shapes.at(shapes.values + random.normal(0, 200, shapes.values.shape)).constrained()
        beams = shaken.control_points(np.zeros(3), np.zeros((3, 3)), 25)
        for beam in beams:
            check_limits(beam, machine)
        assert shapes is not arcs or 120 < plan_seconds(beams[:2], machine) < 240


@pytest.mark.parametrize("count", [1, 2, 3])
def test_arcs_start_by_shielding_what_the_fluences_do(count):
    machine = built_in_machine("agility")
    sectors = sectors_round(WIDE_TARGET[:3000] / 2, machine, count)
    middle = sectors.usable.shape[2] // 2
    fluence = 8.0 * sectors.usable
    fluence[..., middle - 2 : middle + 2] = 0
    arcs = sectors.sequenced(fluence, machine, 1, 2)
    given, wanted = arcs.fluence().sum(axis=(0, 1)), fluence.sum(axis=(0, 1))
    assert given[middle] < 0.35 * given.max()
    assert given.sum() == pytest.approx(wanted.sum(), rel=0.2)


def test_the_optimiser_counts_leakage_only_between_each_arcs_own_jaws():
    machine = built_in_machine("millennium-120")
    sectors = sectors_round(WIDE_TARGET[:3000], machine)
    arcs = sectors.sequenced(10.0 * sectors.usable, machine, 1, 2)
    shut = replace(arcs, tips_mm=0 * arcs.tips_mm).constrained()
    beams = shut.control_points(np.zeros(3), np.zeros((1, 3)), 1)
    assert beams[0].jaws_mm[0, 1] < beams[1].jaws_mm[0, 1]
    (delivered,) = delivered_fluences(beams, machine, "HFS", 1000, 1)
    ours, theirs = (
        np.diff(grid.y_edges) @ mu.sum(axis=0) @ np.diff(grid.x_edges)
        for grid, mu in ((shut.grid, shut.fluence()), (delivered.grid, delivered.mu))
    )
    assert ours == pytest.approx(theirs, rel=0.01)


def test_a_large_fraction_slows_the_gantry_and_keeps_its_freedom():
    machine = built_in_machine("millennium-120")
    sectors = sectors_round(WIDE_TARGET[:500] / 4, machine)
    swept = sectors.sequenced(1000.0 * sectors.usable, machine, 5, 12)
    arcs = swept.scaled(5 * 3000 / swept.mu.sum(), 5, 12, 1.05)
    assert arcs.max_mu == pytest.approx(3 * arcs.mu, rel=0.01)
    beams = arcs.control_points(np.zeros(3), np.zeros((1, 3)), 5)
    assert plan_seconds(beams, machine) == pytest.approx(300, rel=0.01)  # At 600 MU a minute.


def test_the_gantry_is_never_slower_than_a_linac_allows():
    """At 0.5° a second and 600 MU a minute, two full arcs give 14,320 MU."""
    machine = built_in_machine("millennium-120")
    sectors = sectors_round(WIDE_TARGET[:500] / 4, machine)
    swept = sectors.sequenced(1000.0 * sectors.usable, machine, 1, 30)
    arcs = swept.scaled(12_000 / swept.mu.sum(), 1, 30, 1.05)
    assert (arcs.max_mu / arcs.layout.steps_deg).max() == pytest.approx(20 / 1.05)
    with pytest.raises(InputError, match="too short for about 15000 MU"):
        swept.scaled(15_000 / swept.mu.sum(), 1, 30, 1.05)


def test_a_target_longer_than_the_leaves_is_refused():
    with pytest.raises(InputError, match="HD120's field"):
        open_beamlets([Field.aimed((0, 0, 0), 0)], WIDE_TARGET * 1.5, built_in_machine("hd-120"))


def test_time_and_complexity_of_a_rectangle():
    leaves = np.tile(np.array([-10.0, 10])[:, None], (2, 1, 8))
    jaws, still = np.tile([-50, 50, -15, 15], (2, 1)), np.zeros(2)
    turn, edges = np.array([0, 60.0]), np.arange(-20, 21, 5.0)
    beam = ControlPoints(
        "", np.zeros(3), turn, still, still, jaws, leaves, edges, np.array([0, 50])
    )
    assert aperture_complexity(beam) == pytest.approx((6, 2 * 20 / 600))
    machine = built_in_machine("hd-120")
    assert plan_seconds([beam], machine) == pytest.approx(10)
    assert plan_seconds([beam, replace(beam, mu=np.array([0, 300]))], machine) == pytest.approx(50)
    for next_deg in (120, 240):
        fields = [replace(beam, gantry_deg=still + angle) for angle in (180, next_deg)]
        assert plan_seconds(fields, machine) == pytest.approx(5 + 10 + 5)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--arcs 2", "no arcs"),
        ("--technique vmat --arcs 0", "0 arcs"),
        ("--technique vmat --arcs 10-90", "no arc"),
        ("--technique vmat --arcs 180:20", "either way"),
        ("--technique vmat --arcs 350:5", "shorter"),
        ("--technique vmat --arcs 0:360", "181:179"),
        ("--machine halcyon", "millennium-120"),
    ],
)
def test_bad_arcs_and_machines_are_refused(folder, cli, tmp_path, options, words):
    line = cli.error("plan", "auto", "cervix", folder / "case", "-o", tmp_path, *options.split())
    assert words in line


@pytest.mark.parametrize(
    ("file", "name", "like"),
    [
        ("millennium-step-and-shoot", "Trilogy", "millennium-120"),
        ("hd120-vmat", "TB2162Grun", "hd-120"),
        ("agility-vmat", "VersaHD2", "agility"),
        ("brain-vmat/RP", "ElektaAgility", "agility"),
    ],
)
def test_a_clinical_plan_gives_its_machine(real_data, tmp_path, file, name, like):
    plan = real_data / f"clinical-plans/{file}.dcm"
    assert make_machine(plan, tmp_path / "linac.toml").name == name
    machine, built_in = read_machine(tmp_path / "linac.toml"), built_in_machine(like)
    assert machine == read_machine(plan)
    devices = pydicom.dcmread(plan, force=True).BeamSequence[0].BeamLimitingDeviceSequence
    assert [*machine.jaws, "MLCX"] == [device.RTBeamLimitingDeviceType for device in devices]
    assert (
        replace(machine, name=built_in.name, jaws=built_in.jaws, sources=built_in.sources)
        == built_in
    )


def test_unknown_leaves_are_kept_and_flagged_and_a_bad_edit_is_refused(folder, cli, tmp_path):
    plan, file = pydicom.dcmread(folder / "vmat/dicom/RP.dcm"), tmp_path / "linac.toml"
    for beam in plan.BeamSequence:
        beam.TreatmentMachineName = 'Room "2"'
        beam.BeamLimitingDeviceSequence[-1].LeafPositionBoundaries = list(range(-120, 121, 4))
    plan.save_as(tmp_path / "RP.dcm")
    assert (
        "check every number" in cli("beam", "machine", tmp_path / "RP.dcm", "-o", file)["notes"][0]
    )
    assert (read_machine(file).name, read_machine(file).boundaries_mm[1]) == ('Room "2"', -116)
    file.write_text(file.read_text().replace("transmission = 0.015", "transmission = 1.5"))
    with pytest.raises(InputError, match="transmission"):
        read_machine(file)


def test_two_layers_of_leaves_are_refused(real_data, cli, tmp_path):
    plan = real_data / "clinical-plans/halcyon.dcm"
    assert "Halcyon" in cli.error("beam", "machine", plan, "-o", tmp_path / "linac.toml")


@pytest.mark.parametrize("arcs", [(), arcs_of("vmat", ["300:100"])])
def test_a_rounding_error_gives_the_same_plan(monkeypatch, arcs):
    monkeypatch.setattr(
        delivery, "VMAT", replace(delivery.VMAT, checked_rounds=(2, 3), extra_checks=0)
    )
    case, protocol, model = patient(1), read_protocol("cervix"), generic_beam()
    roles, means = assign_roles(case, protocol), []
    for factor in (1, 1 + 2e-7):
        kernels = [
            replace(k, gy_per_mu=tuple(factor * np.array(k.gy_per_mu))) for k in model.kernels
        ]
        settings = PlannerSettings(replace(model, kernels=tuple(kernels)), arcs=arcs)
        plan = make_plan(case, roles, protocol.beams, roles.objectives, settings)
        means.append([dvh.mean_gy for dvh in plan.dvhs.values()])
    assert means[0] != means[1]
    assert means[0] == pytest.approx(means[1], abs=0.05)


@pytest.mark.parametrize("arcs", [(), arcs_of("vmat", ["320:40"])])
def test_a_gpu_takes_the_same_steps_and_keeps_its_arrays_apart(monkeypatch, arcs):
    """With lung, so that the cones run. The device is a stand-in, which refuses numpy's arrays."""
    quick = delivery.Schedule(iterations=2, first_rounds=2, checked_rounds=(3, 4), extra_checks=0)
    quick = replace(quick, coarse_rounds=1, checked_coarse_round=1)
    for name in ("STEP_AND_SHOOT", "VMAT"):
        monkeypatch.setattr(delivery, name, quick)
    case, protocol = with_densities(patient(), {"Bladder": 0.3}), read_protocol("cervix")
    roles = assign_roles(case, protocol)
    ours, theirs = (
        make_plan(case, roles, protocol.beams[:3], roles.objectives, settings).dose.values
        for device in (CPU, StrictGpu())
        for settings in [PlannerSettings(device=device, arcs=arcs, spacing_mm=8)]
    )
    assert ours.max() > 45
    assert abs(ours / ours.max() - theirs / theirs.max()).max() < 0.002
