"""The LPS/RAS boundary, checked against Slicer's own readers and renderers."""

import numpy as np
import pytest
import slicer
import vtk
from scipy.spatial.transform import Rotation

from anatomyrt.errors import InputError
from anatomyrt.geometry.grid import Grid, Volume
from anatomyrt.geometry.meshing import mesh_structure
from anatomyrt.geometry.structure import Structure
from anatomyrt.io.images import write_volume
from anatomyrt.slicer_support import fingerprints, layouts
from anatomyrt.slicer_support.result_nodes import ResultNodes
from anatomyrt.slicer_support.scene import (
    colours,
    inputs,
    models,
    plots,
    segmentations,
    sequences,
    views,
    volumes,
)
from anatomyrt.slicer_support.state import State
from Testing.host.dicom import add_planar_segment

LEFT_LPS = np.array([40.0, 10.0, 0.0])
AXES = {
    "supine": np.diag([3.0, 4.0, 5.0]),
    "prone": np.diag([-3.0, -4.0, 5.0]),
    "mirrored": np.diag([3.0, 4.0, -5.0]),
    "tilted": Rotation.from_rotvec([0.2, 0.1, 0.3]).as_matrix() * [3, 4, 5],
}
LAYOUT = layouts.ViewLayout(
    7990,
    layouts.row(layouts.slice_view("Red", "Axial"), layouts.three_d_view(), layouts.plot_view()),
)


def ball(axes=AXES["supine"], centre=LEFT_LPS, name="Marker"):
    grid = Grid((20, 40, 50), -axes @ [24.5, 19.5, 9.5], axes)
    inside = np.linalg.norm(grid.centres() - centre, axis=-1) < 15
    return Structure(name, Volume(grid, inside), colour=(255, 0, 0))


def centre_of(mask):
    return mask.grid.centres(mask.values > 0).mean(axis=0)


def red_column(picture):
    """The mean place of the red pixels, from 0 at the left to 1 at the right."""
    picture = picture[:-120]  # Without the orientation marker, which is red too.
    red = picture[..., 0].astype(int) - picture[..., 1:].max(axis=-1) > 60
    return np.nonzero(red)[1].mean() / picture.shape[1]


@pytest.fixture
def results(host):
    LAYOUT.show()
    host.settle()
    return ResultNodes(State("Test"), "step", "Step")


@pytest.mark.parametrize("axes", AXES.values(), ids=AXES)
def test_volume_lies_where_slicer_reads_the_same_file(host, results, tmp_path, axes):
    image = Volume(ball(axes).shape.grid, ball(axes).shape.values.astype(np.int16))
    write_volume(tmp_path / "ct.nrrd", image)
    theirs = host.scene.AddNewNodeByClass(volumes.VOLUME)
    theirs.AddDefaultStorageNode(str(tmp_path / "ct.nrrd"))
    assert theirs.GetStorageNode().ReadData(theirs)
    ours = volumes.set_ct(results.node("CT", volumes.VOLUME), image)
    for node in (theirs, ours):
        assert centre_of(volumes.volume_of(node)) == pytest.approx(centre_of(image), abs=1e-3)


@pytest.mark.parametrize("axes", AXES.values(), ids=AXES)
def test_left_structure_is_drawn_on_the_patients_left(host, results, axes):
    node = results.node("Structures", segmentations.SEGMENTATION)
    segmentations.set_look(segmentations.set_structures(node, [ball(axes)]), fill=1)
    views.centre_slices((0, 0, 0), 200)
    assert red_column(host.view("Red")) == pytest.approx(0.7, abs=0.02)
    back = inputs.case_of(node).structures["Marker"]
    assert back.volume_cc == pytest.approx(ball(axes).volume_cc)
    assert centre_of(back.shape) == pytest.approx(centre_of(ball(axes).shape))


def test_fill_blends_with_the_ct_in_a_view_made_after_it(host):
    results, grid = ResultNodes(State("Test"), "step", "Step"), ball().shape.grid
    node = segmentations.set_structures(results.node("S", segmentations.SEGMENTATION), [ball()])
    segmentations.set_look(node, fill=0.3).RemoveAllViewNodeIDs()
    ct = volumes.set_ct(results.node("CT", volumes.VOLUME), Volume(grid, np.full(grid.shape, 999)))
    layouts.ViewLayout(7991, layouts.row(layouts.slice_view("Late", "Axial"))).show()
    views.show_volumes(ct, tags=["Late"])
    views.centre_slices(LEFT_LPS, 100, ["Late"])
    picture = host.view("Late")
    assert picture[len(picture) // 2, picture.shape[1] // 2] == pytest.approx(
        [255, 178, 178], abs=3
    )


def test_models_play_as_a_sequence_in_3d(host, results):
    def frame(x):
        node, surface = slicer.vtkMRMLModelNode(), mesh_structure(ball(centre=[x, 0, 0]), 200)
        node.SetAndObservePolyData(models.polydata_of(surface))
        return node

    browser = results.node("Breath", sequences.BROWSER)
    proxy = sequences.add_sequence(results, browser, "Ball", [(0, frame(40)), (50, frame(-40))])
    models.set_look(proxy, (1, 0, 0))
    views.look_at((0, 0, 0), 300)
    sequences.select_phase(browser, 0)
    assert red_column(host.view("1")) > 0.6
    sequences.select_phase(browser, 50)
    assert red_column(host.view("1")) < 0.4
    results.clear()
    assert not slicer.util.getNodesByClass(sequences.SEQUENCE)
    assert not proxy.GetScene()


def test_linear_transform_is_followed_and_a_warp_refused(host, results):
    node = segmentations.set_structures(results.node("S", segmentations.SEGMENTATION), [ball()])
    before, transform = fingerprints.of_node(node), results.node("T", "vtkMRMLTransformNode")
    shift = np.eye(4)
    shift[0, 3] = 10
    slicer.util.updateTransformMatrixFromArray(transform, shift)
    node.SetAndObserveTransformNodeID(transform.GetID())
    moved = segmentations.structures_of(node)["Marker"].shape
    assert centre_of(moved) == pytest.approx(centre_of(ball().shape) - [10, 0, 0])
    assert fingerprints.of_node(node) != before
    transform.SetAndObserveTransformToParent(vtk.vtkThinPlateSplineTransform())
    with pytest.raises(InputError, match="harden"):
        segmentations.structures_of(node)


def test_slicer_rt_contours_are_read_as_contours(host):
    node = host.scene.AddNewNodeByClass(segmentations.SEGMENTATION)
    node.GetSegmentation().SetSourceRepresentationName("Planar contour")
    square = (-10, 0), (-20, 0), (-20, -10), (-10, -10)
    add_planar_segment(node, "Box", [[(x, y, z) for x, y in square] for z in (0, 2, 4)])
    box = segmentations.structures_of(node)["Box"]
    assert box.volume_cc == pytest.approx(0.6)
    assert box.bounds[0][:2] == pytest.approx([-20, -10])


def test_overlapping_segments_keep_their_fingerprint_in_a_saved_scene(host, results, tmp_path):
    both = [ball(), ball(centre=[30, 0, 0], name="Other"), ball(centre=[-40, 0, 0], name="Far")]
    node = segmentations.set_structures(results.node("S", segmentations.SEGMENTATION), both)
    before = fingerprints.of_node(node)
    host.save_and_reopen_scene(tmp_path / "scene.mrb")
    assert fingerprints.of_node(results.find("S")) == before


def test_dose_is_marked_for_slicer_rt_and_refused_as_a_ct(host, results):
    dose = Volume(ball().shape.grid, 50 * ball().shape.values.astype(np.float32))
    scale = colours.scale(results, "Scale", colours.COLD_TO_HOT)
    node = volumes.set_dose(results.node("Dose", volumes.VOLUME), dose, scale, 50)
    views.show_volumes(node)
    views.centre_slices((0, 0, 0), 200)
    assert red_column(host.view("Red")) == pytest.approx(0.7, abs=0.02)
    assert node.GetAttribute("DicomRtImport.DoseVolume") == "1"
    with pytest.raises(InputError, match="is a dose"):
        inputs.case_of(results.node("S", segmentations.SEGMENTATION), ct=node)


def test_chart_is_drawn_and_shrinks_to_its_series(host, results):
    lines = [plots.PlotSeries(name, [0, 1], [0, 1], (1, 0, 0)) for name in "ab"]
    views.show_chart(plots.chart(results, "Chart", "x", "y", lines))
    assert 0.3 < red_column(host.view("PlotView1")) < 0.8
    chart = plots.chart(results, "Chart", "x", "y", lines[:1])
    assert chart.GetNumberOfPlotSeriesNodes() == 1
    assert len(slicer.util.getNodesByClass("vtkMRMLTableNode")) == 1
