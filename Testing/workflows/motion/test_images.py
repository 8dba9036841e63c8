"""The images to plan on, and the deformations as other programs read them."""

import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from anatomyrt.geometry.grid import Grid, Volume
from anatomyrt.geometry.structure import Structure
from anatomyrt.io.cases import read_case
from anatomyrt.io.dicom.export import write_fourdct_dicom
from anatomyrt.io.dicom.images.ct import read_ct
from anatomyrt.io.dicom.scan import scan
from anatomyrt.io.fourdct import read_fourdct
from anatomyrt.io.images import read_sequence, read_volume
from anatomyrt.motion.fourdct import FourDCT, Phase
from anatomyrt.motion.management.images import AVERAGE, mid_position_ct, planning_image
from anatomyrt.motion.propagation.image_registration import DeformationField
from anatomyrt.motion.propagation.mid_position import MidPosition
from anatomyrt.motion.propagation.quality import jacobian
from anatomyrt.motion.scan import PreparedScan
from anatomyrt.phantoms.thorax import anatomy
from anatomyrt.workflows.motion.images import planning_images
from anatomyrt.workflows.motion.options import FourDCTOptions
from Testing.motion import small_scan

CENTRES = small_scan.true_centres()
MIDDLE = CENTRES.mean(axis=0)
LOBE = CENTRES[2] + (0, -35, -20)
"""The centre of an organ in the lung, on the contoured phase."""


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed.")


def box(name, centre, kind):
    grid = Grid.covering(centre - 20, centre + 20, 1)
    return Structure(name, Volume(grid, np.ones(grid.shape, bool)), kind)


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    folder, fourdct = tmp_path_factory.mktemp("images"), small_scan.contoured_once()
    more = {"Lobe": box("Lobe", LOBE, "ORGAN"), "PTV": box("PTV", MIDDLE, "PTV")}
    phases = [replace(p, structures=p.structures and p.structures | more) for p in fourdct.phases]
    write_fourdct_dicom(folder / "4dct", replace(fourdct, phases=tuple(phases)))
    options = FourDCTOptions(vertices=small_scan.VERTICES)
    return folder, planning_images(
        folder / "4dct", folder / "out é", plan_on="mid-position", options=options
    )


def image(export, kind):
    return read_ct(scan([Path(export[1].images[kind])]).series[0])


def tumour(ct, centre):
    """Its centre, and the volume of its edge in voxels."""
    near = np.linalg.norm(ct.grid.centres() - centre, axis=-1) < 25
    values = ct.values[near]
    weights = np.clip((values + 600) / 600, 0, 1)
    return weights @ ct.grid.centres(near) / weights.sum(), (abs(values + 380) < 300).sum()


def header(folder):
    return pydicom.dcmread(next(Path(folder).glob("CT*.dcm")))


def test_the_average_and_mip_are_those_of_the_phases(export):
    stack = np.array([phase.ct.values for phase in small_scan.fourdct().phases])
    assert np.abs(image(export, "average").values - stack.mean(axis=0)).max() < 0.51
    assert np.array_equal(image(export, "mip").values, stack.max(axis=0))


def test_the_average_weighs_uneven_phases_by_their_time():
    fourdct = small_scan.contoured_once()
    phases = fourdct.phases[:3]  # At 0, 20 and 40%.
    found = planning_image(PreparedScan.of(replace(fourdct, phases=phases)), AVERAGE)
    expected = np.tensordot([0.4, 0.2, 0.4], [phase.ct.values for phase in phases], 1)
    assert np.abs(found.values - expected).max() < 0.01


def test_the_mid_position_ct_is_in_place_sharp_and_quiet(export):
    def noise(ct):
        return ct.values[np.linalg.norm(ct.grid.centres() - (-40, 0, -115), axis=-1) < 25].std()

    middle, phases = image(export, "mid-position"), [p.ct for p in small_scan.fourdct().phases]
    centre, edge = tumour(middle, MIDDLE)
    assert np.linalg.norm(centre - MIDDLE) < 0.5
    assert edge < 1.15 * np.mean([tumour(*each)[1] for each in zip(phases, CENTRES, strict=True)])
    assert tumour(image(export, "average"), MIDDLE)[1] > 1.3 * edge
    assert noise(middle) < 0.55 * noise(phases[0])


def test_the_mid_position_ct_keeps_detail_three_voxels_long():
    """Linear interpolation alone would keep 68% of it."""
    grid = Grid.aligned((48, 4, 4), (0, 0, 0), (1, 1, 3))
    shifts = 5 * np.cos(np.arange(10) * np.pi / 5 + 0.2)

    def stripes(shift_mm):
        heights = grid.centres()[..., 2] - shift_mm
        tissue = 300 * np.cos(2 * np.pi * heights / 9)
        return Volume(grid, np.where(heights < 6, -1000, tissue).astype(np.float32))

    phases = tuple(Phase(10.0 * n, stripes(shift)) for n, shift in enumerate(shifts))
    moves = np.zeros((10, 3, *grid.shape), np.float32)
    moves[:, 2] = shifts[:, None, None, None]
    scan, everywhere = PreparedScan.of(FourDCT(phases)), np.ones(grid.shape, bool)
    middle = MidPosition(scan.phases[0], grid, moves, everywhere, everywhere)
    found = mid_position_ct(scan, middle, planning_image(scan, AVERAGE)).values[9:-6]
    assert found.std() == pytest.approx(stripes(0).values[9:-6].std(), rel=0.08)


def test_the_series_join_the_study_and_are_not_taken_for_phases(export):
    folder, result = export
    original, written = header(folder / "4dct/phase_00"), map(header, result.images.values())
    for keyword in ("PatientID", "StudyInstanceUID", "FrameOfReferenceUID", "PatientPosition"):
        assert {header(each)[keyword].value for each in result.images.values()} == {
            original[keyword].value
        }
    assert len({each.SeriesInstanceUID for each in written}) == 3
    assert len(read_fourdct(folder, [folder / "4dct/phase_40/RS.dcm"]).phases) == 5


def test_the_structure_set_is_on_the_chosen_image(export):
    folder, result = export
    case = read_case(folder / "out é")
    assert np.array_equal(case.ct.values, image(export, "mid-position").values)
    assert {n: s.volume_cc for n, s in case.structures.items()} == pytest.approx(
        result.structures, rel=0.02
    )
    centres = {n: s.sample(20_000)[0].mean(axis=0) for n, s in case.structures.items()}
    assert centres["MidP_GTV"] == pytest.approx(MIDDLE, abs=1)
    assert centres["PTV"] == pytest.approx(MIDDLE, abs=1)
    assert (centres["Lobe"] - LOBE)[2] == pytest.approx((MIDDLE - CENTRES[2])[2], abs=2)
    assert result.structures["ITV_GTV"] > 1.4 * result.structures["MidP_GTV"]


def test_each_transform_leads_from_the_mid_position_to_its_phase(export):
    points = np.array([small_scan.true_points(percent) for percent in export[1].phases])
    for deformation, truth in zip(export[1].deformations, points, strict=True):
        transform = sitk.ReadTransform(deformation.transform)
        moved = np.array([transform.TransformPoint(point) for point in points.mean(axis=0)])
        assert np.linalg.norm(moved - truth, axis=1).mean() < 0.7


def test_the_ribs_stay_with_the_wall_while_the_lungs_slide(export):
    phantom, places = (
        small_scan.PHANTOM,
        Grid.covering((-160, -100, -90), (160, 100, 0), 4).centres(),
    )
    x, y, z = places.reshape(-1, 3).T
    ribs = places.reshape(-1, 3)[anatomy.bones(x, y, z, anatomy.cavity(x, y, z)) < 0][::10]
    states = [phantom._deformation(phantom.time_of(percent)) for percent in export[1].phases]
    truth = np.array([np.stack(state.move_wall(*ribs.T), axis=1) for state in states])
    transform = sitk.ReadTransform(export[1].deformations[0].transform)
    moved = np.array([transform.TransformPoint(point) for point in truth.mean(axis=0)])
    assert np.linalg.norm(moved - truth[0], axis=1).mean() < 1


def test_slicer_brings_a_phase_to_the_mid_position_with_its_transform(export):
    slicer = pytest.importorskip("slicer")
    node, storage = slicer.vtkMRMLTransformNode(), slicer.vtkMRMLTransformStorageNode()
    storage.SetFileName(export[1].deformations[0].transform)
    assert storage.ReadData(node)
    ras = np.array([-1, -1, 1])
    moved = node.GetTransformToParent().TransformPoint(CENTRES[0] * ras)
    assert moved * ras == pytest.approx(MIDDLE, abs=0.7)


def test_the_checks_see_the_lungs_fill_and_nothing_fold(export):
    deformations = export[1].deformations
    assert {d.jacobian for d in deformations} == {"passed"}
    assert [d.consistency for d in deformations] == [*["passed"] * 2, "not judged", *["passed"] * 2]
    assert 0.02 < deformations[0].consistency_mean_mm < 1
    inhale, _, exhale, *_ = read_sequence(Path(export[1].jacobians))[0]
    lung = np.mean([small_scan.true_points(percent) for percent in export[1].phases], axis=0)
    assert inhale.sample(lung).mean() > 1.03 > 0.97 > exhale.sample(lung).mean()


def test_organs_that_the_scan_cuts_move_on_beyond_its_end(export):
    field = sitk.DisplacementFieldTransform(sitk.ReadTransform(export[1].deformations[0].transform))
    lowest = image(export, AVERAGE).grid.bounds[0][2]
    within, beyond = (field.TransformPoint((0, 20, z))[2] - z for z in (lowest + 15, lowest - 9))
    assert within < -2
    assert beyond == pytest.approx(within, rel=0.3)


def test_the_jacobian_of_an_affine_motion_is_its_determinant():
    grid = Grid.aligned((4, 5, 6), (1, 2, 3), (1, 2, 3))
    matrix = np.array([[1.1, 0.2, 0], [0.3, -0.9, 0.1], [0.1, 0.4, 1.2]])
    moves = np.moveaxis(grid.centres() @ (matrix - np.eye(3)).T, -1, 0)
    assert jacobian(DeformationField(grid, moves)) == pytest.approx(np.linalg.det(matrix))


def test_a_registration_names_its_phase_and_the_mid_position(export):
    folder, result = export
    dataset = pydicom.dcmread(result.deformations[3].registration)
    series = result.images["mid-position"], folder / "4dct/phase_60"
    for entry, each in zip(dataset.DeformableRegistrationSequence, series, strict=True):
        listed = {image.ReferencedSOPInstanceUID for image in entry.ReferencedImageSequence}
        assert header(each).SOPInstanceUID in listed


@needs("plastimatch")
def test_plastimatch_brings_a_phase_to_the_mid_position_with_its_registration(export, tmp_path):
    """Plastimatch does not read this kind of object, so it is given the vectors as an image."""
    folder, result = export
    entry = pydicom.dcmread(result.deformations[0].registration).DeformableRegistrationSequence[1]
    (lattice,) = entry.DeformableRegistrationGridSequence
    assert lattice.ImageOrientationPatient == [1, 0, 0, 0, 1, 0]
    vectors = np.frombuffer(lattice.VectorGridData, "<f4").reshape(*lattice.GridDimensions[::-1], 3)
    field = sitk.GetImageFromArray(vectors, isVector=True)
    field.SetOrigin(list(map(float, lattice.ImagePositionPatient)))
    field.SetSpacing(list(lattice.GridResolution))
    sitk.WriteImage(field, tmp_path / "field.mha")
    warp = "warp", "--input", folder / "4dct/phase_00", "--xf", tmp_path / "field.mha"
    warped = tmp_path / "warped.mha"
    subprocess.run(["plastimatch", *warp, "--output-img", warped], check=True, capture_output=True)
    assert tumour(read_volume(warped), MIDDLE)[0] == pytest.approx(MIDDLE, abs=0.7)


@needs("dciodvfy")
def test_the_files_pass_dciodvfy(export):
    result = export[1]
    images = (Path(folder) / "CT0001.dcm" for folder in result.images.values())
    for file in (*images, result.rtstruct, result.deformations[0].registration):
        done = subprocess.run(["dciodvfy", file], capture_output=True, errors="replace")
        assert [line for line in done.stderr.splitlines() if line.startswith("Error")] == []
