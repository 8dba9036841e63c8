"""Opening DICOM files, and telling whole ones from damaged ones.

Messages here name the kind of object and never the file, since paths often hold a patient's name.
"""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pydicom
from pydicom import Dataset, FileDataset, uid
from pydicom.dataelem import RawDataElement
from pydicom.filereader import read_partial
from pydicom.multival import MultiValue

from anatomyrt.arrays import Array
from anatomyrt.errors import InputError

UNDEFINED_LENGTH = 0xFFFFFFFF  # PS3.5 section 7.1.1.
PIXEL_DATA = 0x7FE00010
MAX_PADDING_BYTES = 1 << 18  # Some archives fill a file's last block. A failed copy leaves more.
MAX_VOXELS = 600_000_000  # Over 2,000 slices of 512 x 512.


def damaged(what: str) -> InputError:
    return InputError(f"The {what} is cut short or damaged: export it again.")


@contextmanager
def parsing(what: str) -> Iterator[None]:
    """Report any failure inside as damage. pydicom parses lazily, and raises nearly any type."""
    # Its warnings and log lines quote the values, which may be identities.
    log = pydicom.config.logger
    was_disabled, log.disabled = log.disabled, True
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except InputError:
        raise
    except OSError as error:
        if error.errno is None:
            raise damaged(what) from None
        raise InputError(f"The {what} cannot be read ({error.strerror}): check it.") from None
    except Exception:
        raise damaged(what) from None
    finally:
        log.disabled = was_disabled


def read_dataset(path: Path, pixels: bool = True) -> Dataset:
    """Read a whole file, with or without preamble and transfer syntax. Use within `parsing`."""
    with path.open("rb") as stream:
        dataset = read_until(stream, *(() if pixels else (PIXEL_DATA,)))[0]
    require_whole(dataset)
    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit, little = dataset.original_encoding
        explicit = uid.ExplicitVRLittleEndian if little else uid.ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else explicit
    return dataset


def read_until(stream: BinaryIO, *bulk_tags: int) -> tuple[FileDataset, bool]:
    """The elements before the first of `bulk_tags`, and whether the file has such a tag."""
    reached, zeros = False, 0  # The stream's position cannot tell, if the file is deflated.

    def stop_at_bulk(tag: int, vr: str | None, length: int) -> bool:
        nonlocal reached, zeros
        zeros += 0 if tag else 8  # pydicom takes every eight zero bytes for an empty element.
        if zeros > MAX_PADDING_BYTES:
            raise ValueError("zeros")
        reached = tag in bulk_tags
        return reached

    stream.seek(0)
    return read_partial(stream, stop_at_bulk, force=True), reached


def require_whole(dataset: Dataset) -> None:
    """pydicom returns what there is of a value that runs past the end, without complaint."""
    for element in dataset.values():
        if not isinstance(element, RawDataElement):
            continue
        if element.length not in (UNDEFINED_LENGTH, len(element.value or b"")):
            raise EOFError


def _ascii(dataset: Dataset, keyword: str) -> bytes:
    element = dataset.get_item(pydicom.datadict.keyword_dict[keyword])
    value: Any = b"" if element is None else element.value
    if isinstance(value, bytes):
        return value.strip(b"\0 ")
    parts = value if element is not None and element.VM > 1 else [value]
    return "\\".join(str(part) for part in parts if part is not None).encode()


def code(dataset: Dataset, keyword: str) -> str:
    """A UID, code or number as text, empty if absent. Many times quicker than the attribute."""
    return _ascii(dataset, keyword).decode("latin-1")


def text(dataset: Dataset, keyword: str) -> str:
    """Free text in the file's character set, empty if absent. A backslash stays a backslash."""
    value = dataset.get(keyword) or ""
    return ("\\".join(value) if isinstance(value, MultiValue) else str(value)).strip()


def numbers(dataset: Dataset, keyword: str) -> Array:
    """The values of a decimal or integer string, without an object for each."""
    written = _ascii(dataset, keyword)
    values = np.array(written.split(b"\\") if written else [], float)
    if not np.isfinite(values).all():
        raise ValueError(keyword)
    return values


def number_or_zero(dataset: Dataset, keyword: str) -> float:
    return float(numbers(dataset, keyword).sum())


def integers(datasets: Iterable[Dataset], keyword: str) -> tuple[int, ...]:
    """Every value of one attribute in several items."""
    return tuple(int(value) for dataset in datasets for value in numbers(dataset, keyword))


def items(dataset: Dataset, *sequences: str) -> list[Dataset]:
    """Every item at the end of a chain of nested sequences."""
    level = [dataset]
    for keyword in sequences:
        level = [item for parent in level for item in parent.get(keyword) or ()]
    return level


def referenced_uids(dataset: Dataset, *sequences: str) -> tuple[str, ...]:
    return uids_in(items(dataset, *sequences))


def uids_in(references: Iterable[Dataset]) -> tuple[str, ...]:
    found = (code(item, "ReferencedSOPInstanceUID") for item in references)
    return tuple(dict.fromkeys(filter(None, found)))
