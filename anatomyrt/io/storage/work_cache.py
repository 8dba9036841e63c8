"""Named arrays in .npz files, and a folder of intermediate results kept in them."""

import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from anatomyrt.io.storage.atomic import atomic_file
from anatomyrt.motion.cache import Arrays

DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, MemoryError, TokenError),
    *(LookupError, ValueError, TypeError, AttributeError, SyntaxError),
)
"""What numpy raises on a damaged .npz file, and what decoding its wrong contents raises."""


@dataclass(frozen=True)
class WorkCache:
    """The folder can be deleted at any time."""

    folder: Path

    def load(self, key: str) -> Arrays | None:
        try:
            return read_arrays(self.folder / f"{key}.npz")
        except DAMAGE:
            return None

    def save(self, key: str, arrays: Arrays) -> None:
        write_arrays(self.folder / f"{key}.npz", arrays)


def read_arrays(path: Path, prefix: str = "") -> Arrays:
    """The arrays whose names start with `prefix`, under the rest of their names."""
    with path.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as file:
        return {key.removeprefix(prefix): file[key] for key in file if key.startswith(prefix)}


def write_arrays(path: Path, arrays: dict[str, Any]) -> None:
    with atomic_file(path) as scratch, scratch.open("wb") as stream:
        np.savez(stream, allow_pickle=False, **arrays)
