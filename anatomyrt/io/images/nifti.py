"""NIfTI-1 and NIfTI-2 files, read by their header's specification (nifti1.h and nifti2.h).

ITK prefers the qform to an aligned sform, drops a shear, and hides header extensions.
"""

import gzip
import math
import struct
from dataclasses import dataclass
from io import BufferedIOBase
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from anatomyrt.arrays import Array
from anatomyrt.geometry.grid import Grid

_SIZES = (348, 540)  # Of the header, in NIfTI-1 and NIfTI-2.
_FIELDS = {  # The offset and format in NIfTI-1, and in NIfTI-2.
    "magic": ((344, "3s"), (4, "3s")),
    "dim": ((40, "8h"), (16, "8q")),
    "datatype": ((70, "h"), (12, "h")),
    "pixdim": ((76, "8f"), (104, "8d")),
    "vox_offset": ((108, "f"), (168, "q")),
    "slope_and_intercept": ((112, "2f"), (176, "2d")),
    "xyzt_units": ((123, "B"), (500, "i")),
    "qform_and_sform_codes": ((252, "2h"), (344, "2i")),
    "quatern_and_qoffset": ((256, "6f"), (352, "6d")),
    "srow": ((280, "12f"), (400, "12d")),
}
_TYPES = {2: "u1", 4: "i2", 8: "i4", 16: "f4", 64: "f8"}
_TYPES |= {256: "i1", 512: "u2", 768: "u4", 1024: "i8", 1280: "u8"}
_MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # Metres and microns. Unstated units are millimetres.
_PATIENT_CODES = (1, 2)  # Scanner and aligned coordinates. The higher codes are templates'.
MAX_PADDING_BYTES = 1 << 20  # After the voxels. gzip passes over zeros one at a time.
MAX_EXTENSION_BYTES = 1 << 26  # Far more than any label table.


@dataclass(frozen=True, eq=False)
class NiftiHeader:
    size: tuple[int, ...]
    """Along i, j, k and any further axes."""
    grid: Grid
    is_placed: bool
    """Whether it has a qform or an sform. Without one, the voxels have a size but no place."""
    labels: dict[int, str]
    """Label names, from the table that Connectome Workbench and TotalSegmentator write."""
    dtype: np.dtype[Any]
    offset: int
    slope: float
    intercept: float


def is_nifti(path: Path) -> bool:
    return path.name.lower().endswith((".nii", ".nii.gz"))


def read_nifti_header(path: Path) -> NiftiHeader:
    """Damage raises one of `itk_files.DAMAGE`."""
    with _open(path) as stream:
        start = stream.read(max(_SIZES))
        try:
            order = "<" if int.from_bytes(start[:4], "little") in _SIZES else ">"
            version = _SIZES.index(struct.unpack_from(f"{order}i", start)[0])
            fields = {
                name: struct.unpack_from(order + places[version][1], start, places[version][0])
                for name, places in _FIELDS.items()
            }
            dtype = np.dtype(order + _TYPES[fields["datatype"][0]])
            first_extension = _SIZES[version] + 4
            offset = max(int(fields["vox_offset"][0]), first_extension)
        except (struct.error, ValueError, KeyError, OverflowError) as error:
            raise RuntimeError("impossible header") from error
        rank, *sizes = fields["dim"]
        is_sized = 0 < rank < 8 and min(sizes[:rank]) > 0 and offset < MAX_EXTENSION_BYTES
        if not is_sized or fields["magic"][0] not in (b"n+1", b"n+2"):
            raise RuntimeError("impossible header")
        stream.seek(first_extension)
        labels = _labels(stream.read(offset - first_extension))
    with np.errstate(all="ignore"):
        matrix = _to_lps(fields) * _MM_PER_UNIT.get(fields["xyzt_units"][0] & 7, 1.0)
    grid = Grid(tuple(sizes[2::-1]), matrix[:, 3], matrix[:, :3])
    slope, intercept = fields["slope_and_intercept"]
    if not (slope and math.isfinite(slope)):
        slope, intercept = 1.0, 0.0
    scaling = slope, intercept if math.isfinite(intercept) else 0.0
    is_placed = max(fields["qform_and_sform_codes"]) > 0
    return NiftiHeader(tuple(sizes[:rank]), grid, is_placed, labels, dtype, offset, *scaling)


def read_nifti_values(path: Path, header: NiftiHeader) -> Array:
    """Flat, with i running fastest."""
    values = np.empty(math.prod(header.size), header.dtype)
    if path.stat().st_size > 2 * (header.offset + values.nbytes) + MAX_PADDING_BYTES:
        raise RuntimeError("far longer than its header says")
    with _open(path) as stream:
        stream.seek(header.offset)
        if stream.readinto(values.view(np.uint8).data) < values.nbytes:
            raise EOFError
        stream.seek(0, 2)  # To the end, where gzip checks its sum.
    if (header.slope, header.intercept) == (1, 0):
        return values.astype(values.dtype.newbyteorder("="), copy=False)
    with np.errstate(all="ignore"):
        return values.astype(np.result_type(values, np.float32)) * header.slope + header.intercept


def _open(path: Path) -> BufferedIOBase:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


def _to_lps(fields: dict[str, Any]) -> Array:
    """3 x 4, from (i, j, k, 1). The sform wins, unless only the qform is in the patient's space."""
    qform, sform = fields["qform_and_sform_codes"]
    handedness, *spacing = fields["pixdim"][:4]
    ras_to_lps = np.diag([-1.0, -1, 1])
    if sform in _PATIENT_CODES or (sform > 0 and qform not in _PATIENT_CODES):
        return ras_to_lps @ np.reshape(fields["srow"], (3, 4))
    if qform <= 0:
        return np.column_stack([np.diag(np.abs(spacing)), np.zeros(3)])  # As Slicer shows it.
    vector, offset = np.reshape(fields["quatern_and_qoffset"], (2, 3))
    rest = 1 - vector @ vector
    # Near a half turn, single precision leaves nothing of the scalar part but rounding.
    scalar, vector = (np.sqrt(rest), vector) if rest > 1e-7 else (0, vector / np.sqrt(1 - rest))
    cross = np.cross(np.eye(3), vector)
    rotation = np.eye(3) + 2 * scalar * cross + 2 * cross @ cross
    steps = np.abs(spacing) * (1, 1, -1 if handedness < 0 else 1)
    return ras_to_lps @ np.column_stack([rotation * steps, offset])


def _labels(extensions: bytes) -> dict[int, str]:
    start, end = extensions.find(b"<LabelTable"), extensions.find(b"</LabelTable>")
    if min(start, end) < 0:
        return {}
    try:
        table = ElementTree.fromstring(extensions[start:end] + b"</LabelTable>")
        return {int(label.attrib["Key"]): (label.text or "").strip() for label in table}
    except (ElementTree.ParseError, KeyError, ValueError) as error:
        raise RuntimeError("impossible label table") from error
