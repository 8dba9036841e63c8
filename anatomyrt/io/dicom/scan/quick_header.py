"""Recognising further slices of a known series without parsing them in full.

Nearly every file in a large tree is a CT slice whose header differs from its neighbour's only in
its UID and position. Stepping over the elements finds that out several times faster than pydicom.
"""

import math
import struct
from dataclasses import dataclass

from pydicom import uid
from pydicom.datadict import keyword_dict
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32

from anatomyrt.io.dicom.files import PIXEL_DATA, UNDEFINED_LENGTH

HEADER_BYTES = 16384  # A longer header is left to pydicom.
_SHARED_KEYWORDS = (
    *("SpecificCharacterSet", "SOPClassUID", "Modality", "ImageType", "PatientID"),
    *("FrameOfReferenceUID", "SeriesInstanceUID", "SeriesNumber", "SeriesDescription"),
    *("ImageComments", "NominalPercentageOfRespiratoryPhase", "TemporalPositionIdentifier"),
    *("AcquisitionNumber", "PatientPosition", "ImageOrientationPatient", "PixelSpacing"),
    *("Rows", "Columns", "NumberOfTemporalPositions"),
)
_CANON_TAGS = (0x70050010, 0x70050011, 0x70051049, 0x70051149)
_SHARED = (*(keyword_dict[keyword] for keyword in _SHARED_KEYWORDS), *_CANON_TAGS)
_SYNTAX, _CLASS, _UID, _POSITION = 0x20010, 0x80016, 0x80018, 0x200032
_WANTED = frozenset((*_SHARED, _SYNTAX, _UID, _POSITION))
_LONG_VRS = frozenset(vr.encode() for vr in EXPLICIT_VR_LENGTH_32)
_IMPLICIT, _EXPLICIT, _LENGTH = (struct.Struct(f).unpack_from for f in ("<HHI", "<HH2sH", "<I"))


@dataclass(frozen=True)
class QuickHeader:
    shared: tuple[bytes | None, ...]
    """Every value that `slices_of` reads, but for the two below."""
    uid: str
    corner: tuple[float, ...]


def read_quick_header(start: bytes) -> QuickHeader | None:
    """For the first bytes of a plain CT slice. None for anything else, or anything unusual."""
    try:
        values = _top_level_values(start)
        corner = tuple(map(float, values[_POSITION].split(b"\\")))
        plain = _text(values[_CLASS]) == uid.CTImageStorage
        if plain and len(corner) == 3 and math.isfinite(sum(corner)):
            return QuickHeader(tuple(map(values.get, _SHARED)), _text(values[_UID]), corner)
    except (struct.error, KeyError, ValueError):
        pass
    return None


def _text(value: bytes) -> str:
    return value.strip(b"\0 ").decode("latin-1")


def _top_level_values(start: bytes) -> dict[int, bytes]:
    values: dict[int, bytes] = {}
    place, depth, explicit = 132, 0, True
    while True:
        group, element, vr, length = _EXPLICIT(start, place)
        tag = group << 16 | element
        if group == 0xFFFE or not (explicit or group == 2):
            length = _IMPLICIT(start, place)[2]
        elif vr in _LONG_VRS:
            place += 4
            (length,) = _LENGTH(start, place + 4)
        place += 8
        if tag == PIXEL_DATA and not depth:
            return values
        if length == UNDEFINED_LENGTH:
            depth += 1
            continue
        if group == 0xFFFE:
            depth -= element != 0xE000
        elif tag in _WANTED and not depth:
            values[tag] = start[place : place + length]
            if tag == _SYNTAX:
                explicit = _text(values[tag]) != uid.ImplicitVRLittleEndian
        place += length
