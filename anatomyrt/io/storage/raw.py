"""Uncompressed scratch files between a panel and its worker, read and written without a pause."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from anatomyrt.errors import InputError
from anatomyrt.geometry.grid import Volume
from anatomyrt.io.storage.packing import pack, structure_from_plain, structure_to_plain, unpack_file
from anatomyrt.io.storage.work_cache import DAMAGE, read_arrays
from anatomyrt.planning.case import Case


@contextmanager
def reading_scratch() -> Iterator[None]:
    try:
        yield
    except DAMAGE as error:
        raise InputError(
            "A temporary file is missing or damaged: check the free disk space, and run the step "
            "again."
        ) from error


def write_raw(path: Path, volume: Volume) -> None:
    np.savez(path, allow_pickle=False, **volume.to_arrays())


def read_raw(path: Path) -> Volume:
    with reading_scratch():
        return Volume.from_arrays(read_arrays(path))


def write_raw_case(folder: Path, case: Case) -> None:
    """The structures, CT and dose alone."""
    folder.mkdir(exist_ok=True)
    structures = {name: structure_to_plain(each) for name, each in case.structures.items()}
    (folder / "structures").write_bytes(pack([case.id, structures]))
    for name, volume in (("ct", case.ct), ("dose", case.dose)):
        if volume:
            write_raw(folder / f"{name}.npz", volume)


def read_raw_case(folder: Path) -> Case:
    with reading_scratch():
        case, structures = unpack_file(folder / "structures")
    volumes = {file.stem: read_raw(file) for file in folder.glob("*.npz")}
    structures = {name: structure_from_plain(name, plain) for name, plain in structures.items()}
    return Case(case, structures, volumes.get("dose"), volumes.get("ct"))
