"""What SimpleITK leaves to its caller: accents on Windows, and noticing a damaged file."""

import gzip
import locale
import os
import re
import sys
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

DAMAGE = (RuntimeError, EOFError, gzip.BadGzipFile, zlib.error, UnicodeDecodeError)
"""The last comes from error messages that quote the damaged bytes."""
MAX_DEFLATION = 1032  # zlib's highest possible ratio.
MAX_BYTES_PER_VALUE = 32  # More than a double takes as text.
_HEADER_BYTES, _CHUNK_BYTES = 1 << 22, 1 << 16


def itk_name(path: Path) -> str:
    """SimpleITK hands UTF-8 to the C library, which on Windows must be told to expect it."""
    if sys.platform == "win32" and not str(path).isascii():
        with suppress(locale.Error):
            locale.setlocale(locale.LC_CTYPE, ".UTF8")
    return str(path)


def require_room_for(path: Path, values: int) -> None:
    """ITK fills memory to the size that a header claims before it looks for the data."""
    is_detached = path.suffix.lower() in (".nhdr", ".mhd")
    if not is_detached and values > MAX_DEFLATION * path.stat().st_size:
        raise EOFError
    if not is_detached and path.stat().st_size > _HEADER_BYTES + MAX_BYTES_PER_VALUE * values:
        raise RuntimeError("far longer than its header says")


def require_whole(path: Path, image: Any) -> None:
    """ITK ignores checksums, and can miss a full disk."""
    import SimpleITK as sitk

    values = sitk.GetArrayViewFromImage(image)
    with path.open("rb") as stream:
        head = stream.read(_HEADER_BYTES)
        found = re.search(rb"\n\r?\n" if head[:4] == b"NRRD" else rb"(?i)= *LOCAL\s*?\n", head)
        header = head[: found.end() if found else None].lower()
        if re.search(rb"\ndata ?file:|\nelementdatafile *= *(?! |local)", header):
            return
        if not found:
            raise EOFError
        if re.search(rb"\nencoding: gz|\ncompresseddata *= *t", header):
            _require_checksum(stream, found.end(), values)


def _require_checksum(stream: BinaryIO, start: int, values: Any) -> None:
    stream.seek(-8, os.SEEK_END)
    if stream.read(4) == zlib.crc32(values).to_bytes(4, "little"):
        return  # The usual gzip stream, which then need not be inflated twice.
    stream.seek(start)
    inflater = zlib.decompressobj(wbits=32 + zlib.MAX_WBITS)  # Either gzip or zlib.
    while not inflater.eof:
        if not (chunk := stream.read(_CHUNK_BYTES)):
            raise EOFError
        inflater.decompress(chunk)
