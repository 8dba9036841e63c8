"""Nested values and arrays as checksummed bytes, and a case's parts as such values. No pickle."""

import json
import math
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from anatomyrt.geometry.contours import Contours
from anatomyrt.geometry.grid import Volume
from anatomyrt.geometry.structure import Structure

MAX_BYTES = 2**31  # Bounds the memory that damaged bytes can inflate to.
_ARRAY = "\0array"


def pack(value: Any) -> bytes:
    """Deflate one line of JSON, followed by the little-endian bytes of each array in it."""
    buffers: list[bytes] = []

    def set_aside(item: Any) -> Any:
        array = np.asarray(item)
        if not array.ndim:
            return array.item()
        array = array.astype(array.dtype.newbyteorder("<"), copy=False)
        buffers.append((np.packbits(array) if array.dtype == bool else array).tobytes())
        return {_ARRAY: [array.dtype.str, array.shape]}

    header = json.dumps(value, default=set_aside, separators=(",", ":")).encode()
    # A bare array of floats barely shrinks, and thousands of them are read at once.
    level = 0 if isinstance(value, np.ndarray) else 3
    return zlib.compress(b"".join([header, b"\n", *buffers]), level)


def unpack(data: bytes) -> Any:
    """Raises ValueError where the bytes are damaged."""
    inflater = zlib.decompressobj()
    try:
        plain = inflater.decompress(data, MAX_BYTES)
    except (zlib.error, TypeError) as error:
        raise ValueError(error) from error
    if not inflater.eof:
        raise ValueError("cut short")
    start = offset = plain.index(b"\n") + 1

    def take(item: dict[str, Any]) -> Any:
        nonlocal offset
        if _ARRAY not in item:
            return item
        kind, shape = item[_ARRAY]
        size, bits = math.prod(shape), kind == "|b1"
        flat = np.frombuffer(plain, "u1" if bits else kind, -(-size // 8) if bits else size, offset)
        offset += flat.nbytes
        return (np.unpackbits(flat, count=size).view(bool) if bits else flat.copy()).reshape(shape)

    return json.loads(plain[:start], object_hook=take)


def unpack_file(path: Path) -> Any:
    if path.stat().st_size > MAX_BYTES:
        raise ValueError("too long")
    return unpack(path.read_bytes())


def volume_to_plain(volume: Volume) -> dict[str, Any]:
    """The grid goes in the JSON line, as libraries' stored digests expect."""
    return {key: a if key == "values" else a.tolist() for key, a in volume.to_arrays().items()}


def structure_to_plain(structure: Structure) -> dict[str, Any]:
    plain: dict[str, Any] = {"kind": structure.kind, "colour": structure.colour}
    # Libraries keep a digest of these values, so what format 1 lacked is stored only where set.
    if structure.density is not None:
        plain |= {"density": structure.density, "is_mass_density": structure.is_mass_density}
    plain |= {key: value for key in ("points_mm", "problem") if (value := getattr(structure, key))}
    if isinstance(shape := structure.shape, Contours):
        contours = {"polygons": shape.polygons, "slice_positions_mm": shape.slice_positions_mm}
        return plain | {"contours": contours | ({"xor": True} if shape.xor else {})}
    mask = shape.cropped(margin=1)
    return plain | {"mask": volume_to_plain(Volume(mask.grid, mask.values.astype(bool)))}


def structure_from_plain(name: str, plain: dict[str, Any]) -> Structure:
    shape: Volume | Contours
    if "mask" in plain:
        shape = Volume.from_arrays(plain["mask"])
    else:
        shape = Contours(**plain["contours"] | {"polygons": tuple(plain["contours"]["polygons"])})
    return Structure(
        name,
        shape,
        kind=plain["kind"],
        colour=plain["colour"] and tuple(plain["colour"]),
        density=plain.get("density"),
        points_mm=tuple(map(tuple, plain.get("points_mm", ()))),
        is_mass_density=plain.get("is_mass_density", False),
        problem=plain.get("problem", ""),
    )
