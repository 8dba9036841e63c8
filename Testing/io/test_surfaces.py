import numpy as np
import pytest
from vtkmodules.vtkCommonCore import vtkStringArray
from vtkmodules.vtkFiltersCore import vtkPolyDataNormals, vtkStripper
from vtkmodules.vtkIOCore import vtkLZ4DataCompressor, vtkLZMADataCompressor
from vtkmodules.vtkIOGeometry import vtkOBJReader, vtkOBJWriter, vtkSTLReader, vtkSTLWriter
from vtkmodules.vtkIOLegacy import vtkPolyDataReader, vtkPolyDataWriter
from vtkmodules.vtkIOPLY import vtkPLYReader, vtkPLYWriter
from vtkmodules.vtkIOXML import vtkXMLPolyDataWriter

from anatomyrt.errors import InputError
from anatomyrt.geometry.polydata import from_polydata, to_polydata
from anatomyrt.geometry.surface import Surface
from anatomyrt.io.surfaces import SURFACE_SUFFIXES, read_surface, write_surface
from Testing.geometry.motions import organ

MESH = organ(60)


def corners(surface):
    return surface.vertices[surface.triangles]


@pytest.mark.parametrize("suffix", SURFACE_SUFFIXES)
def test_round_trip_keeps_the_order(tmp_path, suffix):
    path = tmp_path / "côté gauche" / f"lung{suffix.upper()}"
    write_surface(path, MESH)
    found = read_surface(path)
    assert len(found.vertices) == 60
    if suffix != ".stl":
        assert found.vertices == pytest.approx(MESH.vertices, abs=1e-4)
        write_surface(path, Surface(MESH.vertices))
        assert read_surface(path).vertices == pytest.approx(MESH.vertices, abs=1e-4)
    if suffix not in (".xyz", ".npy"):
        assert corners(found) == pytest.approx(corners(MESH), abs=1e-4)


@pytest.mark.parametrize(
    ("suffix", "reader"),
    [
        (".ply", vtkPLYReader),
        (".stl", vtkSTLReader),
        (".obj", vtkOBJReader),
        (".vtk", vtkPolyDataReader),
    ],
)
def test_vtk_reads_what_we_write(tmp_path, suffix, reader):
    write_surface(tmp_path / f"a{suffix}", MESH)
    reader = reader()
    reader.SetFileName(str(tmp_path / f"a{suffix}"))
    reader.Update()
    assert corners(from_polydata(reader.GetOutput())) == pytest.approx(corners(MESH), abs=1e-4)


@pytest.mark.parametrize(
    ("suffix", "writer", "settings"),
    [
        (".ply", vtkPLYWriter, ["SetFileTypeToASCII"]),
        (".ply", vtkPLYWriter, ["SetDataByteOrderToBigEndian"]),
        (".stl", vtkSTLWriter, ["SetFileTypeToASCII"]),
        (".stl", vtkSTLWriter, ["SetFileTypeToBinary"]),
        (".vtk", vtkPolyDataWriter, []),
        (".obj", vtkOBJWriter, []),
    ],
)
def test_a_header_that_says_ras_is_honoured(tmp_path, suffix, writer, settings):
    path, writer, note = tmp_path / f"a{suffix}", writer(), "3D Slicer output. SPACE=RAS"
    for setting in settings:
        getattr(writer, setting)()
    if suffix != ".obj":
        (writer.AddComment if suffix == ".ply" else writer.SetHeader)(note)
    writer.SetFileName(str(path))
    writer.SetInputData(to_polydata(MESH.with_vertices(MESH.vertices * (-1, -1, 1))))
    writer.Write()
    if suffix == ".obj":
        path.write_bytes(f"# {note}\n".encode() + path.read_bytes())
    assert corners(read_surface(path)) == pytest.approx(corners(MESH), abs=1e-3)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "a.obj",
            "v 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\nvn 0 0 1\nf 1//1 2//1 3//1 -1//1\nf 4 3 1\n",
        ),
        (
            "a.ply",
            "ply\r\nformat ascii 1.0\r\nelement vertex 4\r\nproperty uchar red\r\n"
            "property float x\r\nproperty float y\r\nproperty float z\r\nelement face 2\r\n"
            "property list uchar int vertex_index\r\nend_header\r\n"
            "9 0 0 0\r\n9 1 0 0\r\n9 1 1 0\r\n9 0 1 0\r\n4 0 1 2 3\r\n3 3 2 0\r\n",
        ),
    ],
)
def test_polygons_and_extra_attributes(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    surface = read_surface(tmp_path / name)
    assert surface.vertices.tolist() == [[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]]
    assert surface.triangles.tolist() == [[0, 1, 2], [0, 2, 3], [3, 2, 0]]


def test_a_cloud_drops_the_camera_s_gaps(tmp_path):
    (tmp_path / "a.xyz").write_text("x,y,z,grey\n1,2,3,9\nnan,nan,nan,0\n4,5,6,9\n")
    assert read_surface(tmp_path / "a.xyz").vertices.tolist() == [[1, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize("suffix", [".vtp", ".vtk", ".ply", ".stl", ".npy"])
def test_a_truncated_file_is_refused(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    write_surface(path, MESH)
    data = path.read_bytes()
    for length in range(0, len(data) - 60, 37):
        path.write_bytes(data[:length])
        with pytest.raises(InputError, match=path.name):
            read_surface(path)


@pytest.mark.parametrize("suffix", SURFACE_SUFFIXES)
def test_a_mutated_file_is_usable_or_refused(tmp_path, suffix):
    path, rng = tmp_path / f"a{suffix}", np.random.default_rng(0)
    write_surface(path, MESH)
    data = np.frombuffer(path.read_bytes(), np.uint8)
    for _ in range(100):
        mutated = data.copy()
        mutated[rng.integers(len(data) // rng.choice([1, 8]), size=2)] = rng.integers(256, size=2)
        path.write_bytes(mutated.tobytes())
        try:
            assert np.isfinite(read_surface(path).area_mm2)
        except InputError as error:
            assert path.name in str(error)


@pytest.mark.parametrize("strips", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        {"data_mode": 0},
        {"data_mode": 1},
        {"data_mode": 1, "compressor": None, "header_type": 64},
        {"encode_appended_data": 0, "byte_order": 0},
        {"encode_appended_data": 0, "compressor": None},
        {"compressor": vtkLZMADataCompressor()},
        {"compressor": vtkLZ4DataCompressor()},
        {"compressor": None},
        {"file_type": 1, "file_version": 42},
        {"file_type": 2, "file_version": 42},
        {"file_type": 1, "file_version": 51},
        {"file_type": 2, "file_version": 51},
    ],
)
def test_every_way_that_vtk_writes_with_slicer_s_ras_field(tmp_path, settings, strips):
    mesh, normals, stripper, space = (
        organ(3000),
        vtkPolyDataNormals(),
        vtkStripper(),
        vtkStringArray(),
    )
    normals.SetInputData(to_polydata(mesh))
    normals.SplittingOff()
    stripper.SetInputConnection(normals.GetOutputPort())
    stripper.Update()
    polydata = (stripper if strips else normals).GetOutput()
    space.SetName("SPACE")
    space.InsertNextValue("RAS")
    polydata.GetFieldData().AddArray(space)
    legacy = "file_type" in settings
    path = tmp_path / ("a.vtk" if legacy else "a.vtp")
    writer = (vtkPolyDataWriter if legacy else vtkXMLPolyDataWriter)(**settings)
    writer.SetFileName(str(path))
    writer.SetInputData(polydata)
    writer.Write()
    found = read_surface(path)
    assert np.allclose(found.vertices, mesh.vertices * (-1, -1, 1), atol=1e-3)
    assert found.volume_cc == pytest.approx(mesh.volume_cc, rel=1e-5)


def test_only_our_own_unedited_surface_is_replaced(tmp_path):
    path = tmp_path / "skin.xyz"
    for count in (2, 3):
        write_surface(path, Surface(np.eye(3)[:count]))
    assert len(read_surface(path).vertices) == 3
    path.write_text("1 2 3\n")
    with pytest.raises(InputError, match="not replaced"):
        write_surface(path, Surface(np.eye(3)))
    assert path.read_text() == "1 2 3\n"


@pytest.mark.parametrize(
    ("sound", "damaged"),
    [
        (b'NumberOfComponents="3"', b'NumberOfComponents="4294967296"'),
        (b'NumberOfPoints="60"', b'NumberOfPoints="-1"'),
        (b"_AQAAAA", b"_/////w"),  # The first array's count of compressed parts.
    ],
)
def test_a_vtp_that_claims_an_impossible_size_is_refused_quietly(tmp_path, capfd, sound, damaged):
    path = tmp_path / "a.vtp"
    write_surface(path, MESH)
    path.write_bytes(path.read_bytes().replace(sound, damaged))
    with pytest.raises(InputError, match="damaged"):
        read_surface(path)
    assert capfd.readouterr().err == ""
