"""VTK's own mesh formats, .vtp and .vtk, as bytes.

VTK writes both, and reads neither: in VTK 9.6 a damaged list of cells crashes the process, and
Slicer with it, and a truncated .vtk passes for a whole one.
"""

import re
from typing import Any

import numpy as np

from anatomyrt.arrays import Array
from anatomyrt.geometry.surface import Surface
from anatomyrt.io.surfaces.formats import HEADER, fan_triangles
from anatomyrt.io.surfaces.vtk_xml import XmlFile

LEGACY_TYPES = {b"float": ">f4", b"double": ">f8", b"int": ">i4", b"vtktypeint32": ">i4"}
LEGACY_TYPES |= {b"vtktypeint64": ">i8", b"vtkIdType": ">i4"}
LEGACY_SECTION = re.compile(rb"(POLYGONS|TRIANGLE_STRIPS) +(\d+) +(\d+) *\r?\n")


def _triangles(corners: Array, ends: Array, strips: bool) -> Array:
    sizes = np.diff(ends.astype(np.int64), prepend=0)
    if sizes.sum() != len(corners) or (sizes < 0).any():
        raise ValueError("its cells do not add up")
    if (sizes == 3).all():
        return corners.astype(np.int64).reshape(-1, 3)
    cells = np.split(corners, ends[:-1])
    if strips:
        cells = [s[[i + i % 2, i + 1 - i % 2, i + 2]] for s in cells for i in range(len(s) - 2)]
    return fan_triangles(cells)


def parse_vtp(data: bytes) -> tuple[Surface, bytes]:
    """The surface, and the coordinate system that Slicer notes in its field data."""
    file = XmlFile.of(data)
    vertices: list[Array] = []
    triangles = [np.empty((0, 3), np.int64)]
    for piece in file.root.iterfind("PolyData/Piece"):
        first, count = sum(map(len, vertices)), int(piece.attrib["NumberOfPoints"])
        for kind in ("Polys", "Strips"):
            if cells := int(piece.get(f"NumberOf{kind}", 0)):
                corners, ends = (
                    file.array(piece.find(f"{kind}/DataArray[@Name='{name}']"))
                    for name in ("connectivity", "offsets")
                )
                triangles.append(first + _triangles(corners, ends.reshape(cells), kind != "Polys"))
        stored = piece.find("Points/DataArray[@NumberOfComponents='3']")
        vertices.append((file.array(stored) if count else np.empty(0)).reshape(-1, 3).astype(float))
        if len(vertices[-1]) != count:
            raise ValueError("its points do not add up")
    space = file.root.find("PolyData/FieldData/*[@Name='SPACE']")
    note = b"" if space is None else b"SPACE=" + file.array(space).tobytes()
    return Surface(np.vstack(vertices), np.vstack(triangles)), note


def parse_vtk(data: bytes) -> tuple[Surface, bytes]:
    signature, title, encoding, _ = data.split(b"\n", 3)
    if not signature.startswith(b"# vtk") or not re.search(rb"DATASET +POLYDATA", data):
        raise ValueError("it is not a VTK mesh")

    def numbers(start: int, count: int, kind: bytes) -> tuple[Array, int]:
        stored = np.dtype(LEGACY_TYPES[kind])
        if encoding.strip().upper() == b"BINARY":
            return np.frombuffer(data, stored, count, start), start + count * stored.itemsize
        *words, rest = (data[start:] + b" .").split(None, count)
        return np.array(words, stored).reshape(count), len(data) + 2 - len(rest)

    def named(keyword: bytes, start: int, count: int) -> tuple[Array, int]:
        line = next(re.compile(keyword + rb" +(\w+) *\r?\n").finditer(data, start))
        return numbers(line.end(), count, line[1])

    count = int(re.findall(rb"\nPOINTS +(\d+)", data)[0])
    points, position = named(rb"\nPOINTS +\d+", 0, 3 * count)
    triangles = [np.empty((0, 3), np.int64)]
    while section := LEGACY_SECTION.search(data, position):
        cells, size = int(section[2]), int(section[3])
        if data.startswith(b"OFFSETS", section.end()):  # Version 5.
            offsets, position = named(b"OFFSETS", section.end(), cells)
            corners, position = named(b"CONNECTIVITY", position, size)
        else:  # Each cell is its length, then its corners.
            mixed, position = numbers(section.end(), size, b"int")
            lengths, heads = mixed.tolist(), [0]
            for _ in range(min(cells, size)):
                heads.append(heads[-1] + lengths[heads[-1]] + 1)
            corners, offsets = np.delete(mixed, heads[:-1]), heads - np.arange(cells + 1)
        triangles.append(_triangles(corners, offsets[1:], section[1] != b"POLYGONS"))
    if (rest := data[position:].lstrip()) and b"\n" not in rest:
        raise ValueError("it ends inside a section's heading")
    note = b" SPACE=RAS" if re.search(rb"\nSPACE 1 1 string\s+.?RAS", data, re.DOTALL) else b""
    return Surface(points.reshape(-1, 3).astype(float), np.vstack(triangles)), title + note


def vtk_bytes(surface: Surface) -> bytes:
    from vtkmodules.vtkIOLegacy import vtkPolyDataWriter

    writer = vtkPolyDataWriter()
    writer.SetFileTypeToBinary()
    writer.SetFileVersion(42)  # Many other programs cannot read version 5.1.
    writer.SetHeader(HEADER)
    _write(writer, surface)
    return _as_bytes(writer.GetOutputStdString())


def vtp_bytes(surface: Surface) -> bytes:
    from vtkmodules.vtkIOXML import vtkXMLPolyDataWriter

    writer = vtkXMLPolyDataWriter()
    _write(writer, surface)
    return _as_bytes(writer.GetOutputString())


def _write(writer: Any, surface: Surface) -> None:
    from vtkmodules.vtkCommonCore import vtkStringArray

    from anatomyrt.geometry.polydata import to_polydata

    polydata, space = to_polydata(surface), vtkStringArray()
    space.SetName("SPACE")
    space.InsertNextValue("LPS")
    polydata.GetFieldData().AddArray(space)
    writer.SetInputData(polydata)
    writer.WriteToOutputStringOn()
    writer.Write()


def _as_bytes(output: str | bytes) -> bytes:
    """VTK's Python wrapper gives text whenever the bytes happen to be valid UTF-8."""
    return output.encode() if isinstance(output, str) else output
