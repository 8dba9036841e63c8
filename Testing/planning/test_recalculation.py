"""RT Plans written attribute by attribute, real ones, and our own."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pydicom
import pytest

import anatomyrt
from anatomyrt.dose.engine.delivery import delivered_fluences
from anatomyrt.dose.engine.kernels import generic_beam
from anatomyrt.dose.engine.machines import machine_with_leaves
from anatomyrt.errors import InputError
from anatomyrt.geometry.grid import Grid, Volume
from anatomyrt.geometry.structure import Structure
from anatomyrt.io.beam_files import read_ct_curve, write_beam
from anatomyrt.io.cases.folder import write_case_folder
from anatomyrt.io.dicom.beams import read_beams
from anatomyrt.io.dicom.export import write_case_dicom
from anatomyrt.io.dicom.export.study import item
from anatomyrt.io.images import read_volume
from anatomyrt.planning.autoplan import delivery
from anatomyrt.planning.case import Beam, Case
from anatomyrt.planning.recalculation import technique_of
from anatomyrt.workflows.planning.auto import PlanOptions, PlanOutputs, plan_case
from Testing.dose.water_tank import tank_dose

GRID = Grid.aligned((20, 28, 24), (-57.5, -67.5, -47.5), 5)
X, Y, Z = np.moveaxis(GRID.centres(), -1, 0)
BODY = (abs(X) < 50) & (abs(Y) < 60)
TUMOUR = np.sqrt(X**2 + Y**2 + Z**2) < 14
LUNG = (abs(X) < 40) & (abs(Y) < 45) & ~TUMOUR
BOLUS = (abs(X) < 50) & (Y < -60)
COARSE = anatomyrt.RecalculationOptions(spacing_mm=5)
PROTOCOL = """
name = "lung"
fractions = 25
[beams]
gantry_deg = [0, 120, 240]
[targets.PTV]
dose_gy = 50
objectives = [{ aim = "Duniform = 50", weight = 20 }]
"""


def phantom(lung=LUNG, **changes):
    hounsfield = np.where(lung, -750, np.where(BODY, 0, -1000)).astype(np.int16)
    masks = {"Body": BODY, "PTV": np.sqrt(X**2 + Y**2 + Z**2) < 19}
    structures = {name: Structure(name, Volume(GRID, mask)) for name, mask in masks.items()}
    case = Case("box", structures, None, Volume(GRID, hounsfield), {"PTV": 50}, 25, position="HFS")
    return replace(case, **changes)


def positions(**by_device):
    return [item(RTBeamLimitingDeviceType=k, LeafJawPositions=v) for k, v in by_device.items()]


def open_field(plan):
    """100 MU of a 40 mm square from above, in two fractions. Weights are in percent."""
    first = item(
        CumulativeMetersetWeight=0,
        NominalBeamEnergy=6,
        GantryAngle=0,
        BeamLimitingDeviceAngle=0,
        PatientSupportAngle=0,
        IsocenterPosition=[0, 0, 0],
        BeamLimitingDevicePositionSequence=positions(X=[-20, 20], Y=[-20, 20]),
    )
    beam = item(
        BeamNumber=7,
        RadiationType="PHOTON",
        BeamLimitingDeviceSequence=[item(RTBeamLimitingDeviceType=jaw) for jaw in "XY"],
        FinalCumulativeMetersetWeight=100,
        ControlPointSequence=[first, item(CumulativeMetersetWeight=100)],
    )
    plan.BeamSequence = [beam]
    group = plan.FractionGroupSequence[0]
    group.NumberOfFractionsPlanned = 2
    group.ReferencedBeamSequence = [item(ReferencedBeamNumber=7, BeamMeterset=100)]


@pytest.fixture(scope="module")
def water(tmp_path_factory):
    folder = tmp_path_factory.mktemp("water")
    write_case_dicom(folder, phantom(False, beams=(Beam(0),)), open_field)
    return folder


@pytest.fixture
def edited(water, tmp_path):
    """The water case with changes to its beam, and to that beam's first control point."""

    def edit(first=(), **attributes):
        plan = pydicom.dcmread(water / "RP.dcm")
        plan.BeamSequence[0].update(attributes)
        plan.BeamSequence[0].ControlPointSequence[0].update(dict(first))
        plan.save_as(tmp_path / "plan.dcm")
        return [tmp_path / "plan.dcm", water / "RS.dcm", water / "CT"]

    return edit


def dose_of(case, folder, options=COARSE):
    anatomyrt.recalculate_plan(case, folder, options=options, report=False)
    return read_volume(folder / "dose.nrrd")


def test_an_open_field_gives_the_commissioned_dose_for_the_whole_course(cli, water, tmp_path):
    result = cli("plan", "recalculate", water, "-o", tmp_path)
    expected = 200 * tank_dose(generic_beam(), 40, 940, [0, 10], [60, 100])
    dose = read_volume(tmp_path / "dose.nrrd")
    assert dose.sample([(0, 0, 0), (10, 40, 0)]) == pytest.approx(expected, rel=0.01)
    assert (result["comparison"], result["beams"][0]["technique"]) == (None, "static")
    assert "no dose to compare" in (tmp_path / "report.html").read_text()


def test_the_generic_beam_is_calibrated_as_the_guide_says():
    assert tank_dose(generic_beam(), 100, 1000, [0], [15]) == pytest.approx(0.01, rel=0.002)
    assert 0.97 * tank_dose(generic_beam(), 100, 985, [0], [15]) == pytest.approx(0.01, rel=0.002)


def test_the_patients_structure_set_that_has_no_plan_is_passed_over(water, tmp_path):
    earlier = pydicom.dcmread(water / "RS.dcm")
    earlier.SOPInstanceUID = pydicom.uid.generate_uid()
    (tmp_path / "patient").mkdir()
    earlier.save_as(tmp_path / "patient" / "RS.dcm")
    assert dose_of([water, tmp_path / "patient"], tmp_path / "out").values.max() > 1


def test_an_energy_that_is_assumed_is_warned_of(cli, edited, tmp_path):
    files = edited({"NominalBeamEnergy": None})
    result = cli("plan", "recalculate", *files, "--spacing", 5, "-o", tmp_path / "out")
    assert "6 MV was assumed" in result["warnings"][0]


def test_wrong_monitor_units_are_shown_and_not_fitted_away(water, tmp_path):
    right = dose_of(water, tmp_path / "right")
    planned = Volume(right.grid, right.values * 0.8)
    write_case_dicom(tmp_path / "case", phantom(False, beams=(Beam(0),), dose=planned), open_field)
    result = anatomyrt.recalculate_plan(tmp_path / "case", tmp_path / "out", options=COARSE)
    assert result.comparison.output_factor == pytest.approx(0.8, abs=1e-3)
    rate = result.comparison.gamma[0]
    assert (rate.pass_percent < 70, rate.scaled_pass_percent) == (True, 100)
    assert "25.0% above" in result.warnings[0]
    assert read_volume(tmp_path / "out" / "dose.nrrd").values == pytest.approx(right.values)
    difference = read_volume(tmp_path / "out" / "difference.nrrd")
    assert difference.sample((0, 0, 0)) == pytest.approx(0.2 * right.sample((0, 0, 0)), rel=1e-3)
    scaled = dose_of(tmp_path / "case", tmp_path / "out", replace(COARSE, output_factor=0.8))
    assert scaled.values == pytest.approx(planned.values)


def test_leaves_along_y_give_the_field_that_jaws_do(edited, tmp_path):
    shape = {"X": [0, 30], "Y": [-25, -5]}
    jaws = dose_of(
        edited({"BeamLimitingDevicePositionSequence": positions(**shape)}), tmp_path / "a"
    )
    leaves = item(RTBeamLimitingDeviceType="MLCY", LeafPositionBoundaries=[-40, 0, 30])
    devices = [*(item(RTBeamLimitingDeviceType=jaw) for jaw in "XY"), leaves]
    tips = positions(X=[-10, 35], Y=[-30, 15], MLCY=[0, -25, 0, -5])
    case = edited({"BeamLimitingDevicePositionSequence": tips}, BeamLimitingDeviceSequence=devices)
    found = dose_of(case, tmp_path / "b")
    assert abs(found.values - jaws.values).max() < 0.02 * jaws.values.max()
    assert found.sample((15, 0, -15)) > 10 * found.sample((-15, 0, 15))


@pytest.mark.parametrize(
    ("way", "end", "turn"), [("CW", 10, 20), ("CC", 10, -340), ("CW", 350, 360), ("NONE", 350, 0)]
)
def test_an_arc_turns_the_way_that_the_plan_says(water, edited, way, end, turn):
    points = pydicom.dcmread(water / "RP.dcm").BeamSequence[0].ControlPointSequence
    points[1].GantryAngle = end
    first = {"GantryAngle": 350, "GantryRotationDirection": way}
    (beam,) = read_beams(edited(first, ControlPointSequence=points)[0])
    assert beam.points.gantry_deg.tolist() == [350, 350 + turn]


@pytest.mark.parametrize(
    ("first", "attributes", "words"),
    [
        ({}, {"NumberOfWedges": 1}, "a wedge"),
        ({}, {"RadiationType": "ELECTRON"}, "electrons"),
        ({}, {"NumberOfBlocks": 2}, "a block"),
        ({}, {"NumberOfCompensators": 1}, "a compensator"),
        ({}, {"ApplicatorSequence": [item(ApplicatorID="C10")]}, "cone"),
        ({}, {"NumberOfBoli": 1}, "bolus"),
        ({}, {"PrimaryFluenceModeSequence": [item(FluenceMode="NON_STANDARD")]}, "FFF"),
        ({}, {"SourceAxisDistance": 850}, "850 mm"),
        ({}, {"PrimaryDosimeterUnit": "MINUTE"}, "minutes"),
        ({}, {"FinalCumulativeMetersetWeight": 1}, "do not rise"),
        ({}, {"NumberOfControlPoints": 3}, "cut short"),
        ({}, {"TreatmentDeliveryType": "SETUP"}, "no beam"),
        ({"NominalBeamEnergy": 18}, {}, "18 MV"),
        ({"TableTopPitchAngle": 2.0}, {}, "pitched couch"),
        ({"IsocenterPosition": None}, {}, "isocentre"),
        ({"IsocenterPosition": [300, 0, 0]}, {}, "miss the patient"),
        ({"BeamLimitingDevicePositionSequence": positions(X=[9, -9], Y=[0, 9])}, {}, "cross"),
    ],
)
def test_what_cannot_be_modelled_is_refused_by_name(
    cli, edited, tmp_path, first, attributes, words
):
    case = edited(first, **attributes)
    assert words in cli.error("plan", "recalculate", *case, "-o", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_clinics_curve_sets_the_density_also_of_lung_that_reaches_the_skin(water, tmp_path):
    case = phantom(BODY & (abs(Y) < 45) & ~TUMOUR)
    write_case_folder(tmp_path / "case", replace(case, structures={"PTV": case.structures["PTV"]}))
    (tmp_path / "dense.csv").write_text("HU;Density\n1000;1,5\n-750;1\n0;1\n-990;0\n")
    files, point = [tmp_path / "case", water / "RP.dcm"], (0, 52, 0)
    options = replace(COARSE, ct_curve=tmp_path / "dense.csv")
    as_water, as_lung = (
        dose_of(files, tmp_path / "out", o).sample(point) for o in (options, COARSE)
    )
    assert as_water == pytest.approx(dose_of(water, tmp_path / "out").sample(point), rel=0.01)
    assert 1.1 < as_lung / as_water < 1.3


def test_lung_in_the_beams_needs_a_ct_or_a_density(cli, water, tmp_path):
    def with_lung(name, mask):
        case = phantom(ct=None)
        case.structures["Lung_L"] = Structure("Lung_L", Volume(GRID, mask))
        write_case_folder(tmp_path / name, case)
        files = tmp_path / name, water / "RP.dcm"
        return "plan", "recalculate", *files, "--spacing", 5, "-o", tmp_path / "out"

    def exit_gy(*words):
        cli(*words)
        return read_volume(tmp_path / "out/dose.nrrd").sample((0, 52, 0))

    crossed = with_lung("crossed", LUNG)
    assert "no CT, and the beams cross Lung_L" in cli.error(*crossed)
    in_water = exit_gy(*with_lung("beside", LUNG & (Z > 30)))
    assert 1.1 < exit_gy(*crossed, "--density", "Lung_L=0.26") / in_water < 1.3


def test_metal_is_refused_before_the_target_and_warned_of_behind_it(cli, water, tmp_path):
    def with_metal(name, y_mm):
        case = phantom(False)
        case.ct.values[(abs(X) < 10) & (abs(Y - y_mm) < 10) & (abs(Z) < 10)] = 3071
        write_case_folder(tmp_path / name, case)
        return "plan", "recalculate", tmp_path / name, water / "RP.dcm", "--spacing", 5

    assert "crosses metal" in cli.error(*with_metal("before", -40), "-o", tmp_path / "out")
    assert "through metal" in cli(*with_metal("behind", 40), "-o", tmp_path / "out")["warnings"][0]


@pytest.mark.parametrize("rows", ["0,0\n1000,1\n2000,1.5", "-1000,0\n0,1\n900,0.9", "0,1\n9,1"])
def test_a_table_that_is_no_ct_curve_is_refused(tmp_path, rows):
    (tmp_path / "curve.csv").write_text(f"HU,Density\n{rows}\n")
    with pytest.raises(InputError, match="not a CT curve"):
        read_ct_curve(tmp_path / "curve.csv")


@pytest.mark.parametrize(
    "options",
    [
        PlanOptions(machine="millennium-120", segments=5),
        PlanOptions(technique="vmat", machine="agility", arcs=["270:90"]),
    ],
    ids=["imrt", "vmat"],
)
def test_our_own_plan_in_lung_comes_back_as_it_was_reported(monkeypatch, tmp_path, options):
    for name in ("STEP_AND_SHOOT", "VMAT"):
        quick = replace(getattr(delivery, name), iterations=5, extra_checks=0)
        monkeypatch.setattr(delivery, name, quick)
    (tmp_path / "lung.toml").write_text(PROTOCOL)
    write_case_folder(tmp_path / "case", phantom())
    plan = tmp_path / "plan"
    outputs = PlanOutputs(report=False)
    plan_case(tmp_path / "lung.toml", tmp_path / "case", plan, options=options, outputs=outputs)
    result = anatomyrt.recalculate_plan(plan / "dicom", tmp_path / "again", report=False)
    assert abs(result.comparison.max_difference_gy) < 0.01 * result.comparison.max_gy
    assert result.structures["PTV"].recalculated["Dmean"] == pytest.approx(50, rel=0.03)
    assert not result.warnings


@pytest.mark.parametrize(
    ("name", "technique", "beams"),
    [
        ("millennium-step-and-shoot", "step-and-shoot", 1),
        ("millennium-sliding-window", "sliding window", 11),
        ("millennium-vmat", "arc", 4),
        ("hd120-vmat", "arc", 6),
        ("agility-vmat", "arc", 1),
    ],
)
def test_clinical_plans_are_read(real_data, name, technique, beams):
    found = [beam.points for beam in read_beams(real_data / "clinical-plans" / f"{name}.dcm")]
    assert [technique_of(points) for points in found] == [technique] * beams
    machine = replace(machine_with_leaves(found[0].boundaries_mm), transmission=1)
    (fluences,) = delivered_fluences(found[:1], machine, "HFS", 1000, 1)
    assert fluences.mu.max(axis=(1, 2)).sum() == pytest.approx(found[0].mu[-1], rel=1e-4)


def test_a_set_up_field_labelled_as_treatment_is_left_out_with_a_warning(cli, edited, tmp_path):
    file, *others = edited()
    plan = pydicom.dcmread(file)
    plan.BeamSequence.append(item(BeamNumber=8, TreatmentDeliveryType="TREATMENT"))
    listed = plan.FractionGroupSequence[0].ReferencedBeamSequence
    listed.append(item(ReferencedBeamNumber=8))
    plan.save_as(file)
    command = "plan", "recalculate", file, *others, "--spacing", 5, "-o", tmp_path / "out"
    assert "Beam 8 has no monitor units" in cli(*command)["warnings"][0]
    listed[1].BeamDose = 0.5
    plan.BeamSequence[1].BeamLimitingDeviceSequence = plan.BeamSequence[
        0
    ].BeamLimitingDeviceSequence
    plan.save_as(file)
    assert "Beam 8 has no monitor units" in cli.error(*command)


def test_a_bolus_counts_only_where_the_beams_have_it(water, tmp_path):
    case = phantom(False, beams=(Beam(0),))
    case.structures["Bolus"] = Structure("Bolus", Volume(GRID, BOLUS), "BOLUS", density=1.0)

    def central_dose(boli):
        def edit(plan):
            open_field(plan)
            plan.BeamSequence[0].NumberOfBoli = boli

        write_case_dicom(tmp_path / f"case{boli}", case, edit)
        return dose_of(tmp_path / f"case{boli}", tmp_path / "out").sample((0, 0, 0))

    bare = dose_of(water, tmp_path / "out").sample((0, 0, 0))
    assert central_dose(0) == pytest.approx(bare, rel=1e-3)
    assert 0.94 < central_dose(1) / bare < 0.98


def test_our_own_plan_states_its_bolus_and_its_unflattened_beam(monkeypatch, tmp_path):
    quick = replace(delivery.STEP_AND_SHOOT, iterations=2, first_rounds=1, extra_checks=0)
    monkeypatch.setattr(delivery, "STEP_AND_SHOOT", quick)
    radii = generic_beam().radii_mm
    peaked = replace(generic_beam(), off_axis=tuple(np.exp(-np.divide(radii, 300)).tolist()))
    write_beam(beam := tmp_path / "fff.json", peaked)
    case = phantom(False)
    case.structures["Bolus"] = Structure("Bolus", Volume(GRID, BOLUS), "BOLUS", density=1.0)
    write_case_dicom(tmp_path / "case", case)
    (tmp_path / "lung.toml").write_text(PROTOCOL)
    plan, options = tmp_path / "plan", PlanOptions(beam=beam, segments=3)
    outputs = PlanOutputs(report=False)
    plan_case(tmp_path / "lung.toml", tmp_path / "case", plan, options=options, outputs=outputs)
    first = read_beams(plan / "dicom" / "RP.dcm")[0]
    rois = pydicom.dcmread(plan / "dicom" / "RS.dcm").StructureSetROISequence
    assert [roi.ROIName for roi in rois if roi.ROINumber in first.boluses] == ["Bolus"]
    assert not first.is_flattened


def test_one_number_of_fractions_is_not_given_to_each_fraction_group(cli, edited, tmp_path):
    file, *others = edited()
    plan = pydicom.dcmread(file)
    plan.FractionGroupSequence.append(deepcopy(plan.FractionGroupSequence[0]))
    plan.FractionGroupSequence[1].FractionGroupNumber = 2
    plan.save_as(file)
    command = "plan", "recalculate", file, *others, "--fractions", 4, "-o", tmp_path / "out"
    assert "2 fraction groups" in cli.error(*command)


def test_a_halcyon_is_refused_by_name(cli, real_data, tmp_path):
    plan = real_data / "clinical-plans" / "halcyon.dcm"
    assert "Halcyon" in cli.error("plan", "recalculate", plan, "-o", tmp_path)


def test_a_clinical_arc_plan_agrees_with_its_planning_system(real_data, tmp_path):
    case, options = real_data / "clinical-plans" / "brain-vmat", replace(COARSE, spacing_mm=4)
    comparison = anatomyrt.recalculate_plan(
        case, tmp_path, options=options, report=False
    ).comparison
    assert 0.92 < comparison.output_factor < 0.97
    assert comparison.gamma[0].scaled_pass_percent > 99
    assert comparison.gamma[1].scaled_pass_percent > 95
