"""Doses in several files or of several kinds, and their sums."""

import copy

import numpy as np
import pytest
from pydicom import uid

from anatomyrt.errors import InputError
from anatomyrt.geometry.grid import Grid, Volume
from anatomyrt.io.cases import read_case
from anatomyrt.io.images import write_volume
from anatomyrt.planning.roles import WHOLE_PLAN
from Testing.io.dicom import builders as b

POINTS = np.array([[0, 0, 0], [5, -4, 7.0]])
RAMP = b.ramp_gy(POINTS)


def scale(paths, **options):
    """Of the case's dose, which must be a multiple of the ramp."""
    ratios = read_case(paths, need_dose=True, **options).dose.sample(POINTS) / RAMP
    assert ratios[0] == pytest.approx(ratios[1], rel=1e-4)
    return round(float(ratios[0]), 4)


def with_points(dose):
    points = b.rtstruct({"Centre": [np.zeros((1, 3))]})
    dose.StructureSetROISequence = points.StructureSetROISequence
    dose.ROIContourSequence = points.ROIContourSequence
    dose.RTDoseROISequence = [b.item(ReferencedROINumber=1, DoseValue=30)]
    return dose


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian])
def test_beam_doses_with_points_beside_an_empty_dose_of_every_beam(tmp_path, syntax):
    structure_set, plan, _ = b.planned()
    beams = [with_points(b.rtdose(plan, 0.5, beam)) for beam in (1, 2)]
    empty = with_points(b.rtdose(plan, 1, 1))
    empty.PixelData = bytes(len(empty.PixelData))
    (group,) = empty.ReferencedRTPlanSequence[0].ReferencedFractionGroupSequence
    group.ReferencedBeamSequence.append(b.item(ReferencedBeamNumber=2))
    only_points = with_points(b.rtdose(plan))
    del only_points.PixelData, only_points.Rows, only_points.Columns
    b.save(tmp_path, structure_set, plan, *beams, empty, only_points, syntax=syntax)
    assert scale(tmp_path) == 1
    assert read_case(tmp_path).prescription_gy == {"PTV": 45}


def test_beam_doses_are_incomplete_without_a_continuation_beams(tmp_path):
    structure_set, plan, _ = b.planned()
    plan.BeamSequence[1].TreatmentDeliveryType = "CONTINUATION"
    b.save(tmp_path, structure_set, plan, b.rtdose(plan, 0.5, 1))
    with pytest.raises(InputError, match="lack beam 2"):
        read_case(tmp_path, need_dose=True)


def planes(plan, heights, factor=1.0, **attributes):
    """A dose as one file for each plane, each with a scaling of its own."""
    files = [b.rtdose(plan, factor, offsets=[0], start=z, **attributes) for z in heights]
    for file in files[::2]:
        del file.NumberOfFrames, file.GridFrameOffsetVector
        file.DoseGridScaling = factor / 100
        file.PixelData = np.rint(np.frombuffer(file.PixelData, "<u2") / 10).astype("<u2").tobytes()
    return files


@pytest.mark.parametrize("heights", [range(-12, 13, 4), (-12, -6, 0, 2, 4, 6, 12, 18)])
def test_one_file_for_each_plane(tmp_path, heights):
    structure_set, plan, _ = b.planned()
    files = b.save(tmp_path / "plan", structure_set, plan, *planes(plan, heights))
    assert scale(tmp_path / "plan") == scale(files) == 1
    mask = tmp_path / "PTV.nrrd"
    write_volume(mask, Volume(Grid.aligned((2, 2, 2), (0, 0, 0), 3), np.ones((2, 2, 2), np.uint8)))
    assert scale([mask, *files[2:]]) == 1
    beams = [file for beam in (1, 2) for file in planes(plan, heights, 0.25, beam=beam)]
    b.save(tmp_path / "beams", structure_set, plan, *beams)
    assert scale(tmp_path / "beams") == 0.5


@pytest.mark.parametrize(
    ("heights", "message"), [((-8, -4, 4, 8), "lacks some"), ((-8, 0, 4, 8), "lacks some"),
                             ((0, 4, 4, 8), "same plane"), ((0,), "single plane")],
)  # fmt: skip
def test_missing_or_repeated_planes_are_refused(tmp_path, heights, message):
    structure_set, plan, _ = b.planned()
    b.save(tmp_path, structure_set, plan, *planes(plan, heights, SeriesInstanceUID="1.2.8"))
    with pytest.raises(InputError, match=message):
        scale(tmp_path)


@pytest.mark.parametrize("is_ion", [True, False])
def test_the_dose_is_of_the_kind_that_is_prescribed(tmp_path, is_ion):
    structure_set, plan, physical = b.planned()
    if is_ion:
        plan.SOPClassUID = uid.RTIonPlanStorage
    effective = b.rtdose(plan, 1.1, DoseType="EFFECTIVE")
    files = b.save(tmp_path, physical, effective, structure_set, plan)
    assert scale(tmp_path) == (1.1 if is_ion else 1)
    assert "a physical and an effective dose" in " ".join(read_case(tmp_path).notes)
    assert [scale(tmp_path, plan=file.name) for file in files[:2]] == [1, 1.1]
    assert read_case(tmp_path, plan=files[0].name).untied_gy == ((45,) if is_ion else ())
    files[3].unlink()
    with pytest.raises(InputError, match=r"2 cases.*`plan`\.$"):
        scale(tmp_path)


def course(boost_roi=None, x=0, boost_gy=10):
    """30 Gy in 25 fractions to the PTV, and a boost in 5."""
    structure_set = b.rtstruct({"PTV": b.box(), "PTV_Boost": b.box((0,), half=2, x=x)})
    tied = [{"ReferencedROINumber": n} if boost_roi else {} for n in (1, boost_roi)]
    main = b.rtplan(structure_set, targets=[b.target(30, **tied[0])])
    boost = b.rtplan(structure_set, "Boost", [b.target(boost_gy, **tied[1])])
    boost.FractionGroupSequence[0].NumberOfFractionsPlanned = 5
    return structure_set, main, boost, b.rtdose(main), b.rtdose(boost, 1 / 3, spacing=(2, 2))


@pytest.mark.parametrize(
    ("options", "prescribed", "untied"),
    [
        ({}, {WHOLE_PLAN: 40}, ()),
        ({"boost_roi": 1}, {"PTV": 40}, ()),
        ({"boost_roi": 2}, {"PTV": 30, "PTV_Boost": 40}, ()),
        ({"boost_roi": 2, "x": 9}, {"PTV": 30, "PTV_Boost": 10}, ()),
        ({"boost_roi": 2, "x": 5}, {}, (10, 30)),
        ({"boost_gy": 40}, {}, (30, 40)),
    ],
)
def test_a_course_and_its_boost(tmp_path, options, prescribed, untied):
    b.save(tmp_path, *course(**options))
    with pytest.raises(InputError, match="sum_plans"):
        scale(tmp_path)
    assert scale(tmp_path, sum_plans=True) == 1.3333
    case = read_case(tmp_path, sum_plans=True)
    assert (case.prescription_gy, case.untied_gy) == (prescribed, untied)
    assert (case.fractions, sorted(case.phase_fractions)) == (None, [5, 25])


def test_an_exported_sum_has_the_summed_prescription_and_is_not_added_again(tmp_path, cli):
    structure_set, main, boost, *doses = course(boost_roi=1)
    total = b.rtdose(main, 4 / 3, DoseSummationType="MULTI_PLAN")
    total.ReferencedRTPlanSequence.append(b.refer(boost))
    files = b.save(tmp_path, total, *doses, structure_set, main, boost)
    assert read_case([tmp_path, files[0]]).prescription_gy == {"PTV": 40}
    assert "same plan" in cli.error("dvh", tmp_path, "--sum")
    for paths in (files[1:4], [tmp_path, *files[1:3]]):
        metrics = cli("dvh", *paths, "--sum", "--metric", "Dmean")["structures"]["PTV"]["metrics"]
        assert metrics["Dmean"] == pytest.approx(40, abs=0.01)


@pytest.mark.parametrize("groups", [2, 3])
def test_fraction_groups_take_the_plans_prescription_once_all_are_summed(tmp_path, groups):
    structure_set, plan, _ = b.planned()
    plan.FractionGroupSequence += [b.item(NumberOfFractionsPlanned=5) for _ in range(groups - 1)]
    doses = [b.rtdose(plan, factor, DoseSummationType="FRACTION") for factor in (1, 0.5)]
    for number, dose in enumerate(doses, 1):
        group = b.item(ReferencedFractionGroupNumber=number)
        dose.ReferencedRTPlanSequence[0].ReferencedFractionGroupSequence = [group]
    b.save(tmp_path, structure_set, plan, *doses)
    assert scale(tmp_path, sum_plans=True) == 1.5
    case = read_case(tmp_path, sum_plans=True)
    assert case.prescription_gy == ({"PTV": 45} if groups == 2 else {})
    assert case.phase_fractions == (25, 5, 5)[:groups]


def test_what_cannot_be_summed(tmp_path):
    first = b.planned()
    others = {
        "no dose to add": [b.rtplan(first[0], "Boost")],
        "same plan": [b.rtdose(first[1], 2)],
        "patient ids": b.planned(PatientID="other"),
        "2 structure sets": b.planned(),
    }
    others["2 structure sets"][1].RTPlanLabel = "Boost"
    moved = copy.deepcopy(b.planned())
    moved[0].StructureSetROISequence[0].ReferencedFrameOfReferenceUID = "1.9"
    moved[2].FrameOfReferenceUID = "1.9"
    for message, datasets in (others | {"frames of reference": moved}).items():
        files = b.save(tmp_path / message, *first, *datasets)
        with pytest.raises(InputError, match=message):
            scale(tmp_path / message, sum_plans=True)
        if "structure sets" in message:
            assert scale([tmp_path / message, files[0]], sum_plans=True) == 2
