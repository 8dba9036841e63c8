"""Writing that leaves every file whole, old or new, whatever interrupts it.

Files are written in a hidden scratch folder, flushed to the disk, and then renamed. A new folder
appears in one step. An existing one cannot change in one step, so it carries a notice meanwhile,
and readers refuse a folder in which that notice was left.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import count
from pathlib import Path

from anatomyrt.errors import InputError
from anatomyrt.io.storage.scratch import is_scratch, require_intact, scratch_for

NOTICE = "INCOMPLETE - write this folder again.txt"


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Give a scratch path with the same name, which replaces `path` if the block succeeds."""
    with atomic_folder(path.parent) as scratch:
        yield scratch / path.name


@contextmanager
def atomic_folder(folder: Path, stale: Sequence[str] = ()) -> Iterator[Path]:
    """Give a scratch folder whose files move into `folder` if the block succeeds.

    Old files that match a `stale` pattern are deleted, and all others stay. A subfolder is read
    as a whole, so it is refused if old files would stay beside new ones of their kind.
    """
    if is_scratch(folder):  # The enclosing block decides for it.
        folder.mkdir(parents=True, exist_ok=True)
        yield folder
        return
    with scratch_for(folder) as scratch:
        yield scratch
        _publish(scratch, folder, stale)


def is_interrupted(folder: Path) -> bool:
    return (folder / NOTICE).exists()


def require_complete(folder: Path) -> None:
    if is_interrupted(folder):
        raise interrupted(folder.name)


def interrupted(what: str) -> InputError:
    return InputError(
        f"{what} was interrupted while being written, and may mix old and new files: run the "
        "command that writes it again."
    )


def dated_folder(parent: Path, kind: str) -> Path:
    """A folder that does not exist yet, named by the time, so that no export replaces another."""
    name = f"{kind} {datetime.now():%Y-%m-%d %H%M%S}"
    folders = (parent / (f"{name} ({n})" if n > 1 else name) for n in count(1))
    return next(folder for folder in folders if not folder.exists())


def _publish(scratch: Path, folder: Path, stale: Sequence[str]) -> None:
    moves = {folder / p.relative_to(scratch): p for p in sorted(scratch.rglob("*")) if p.is_file()}
    for file in moves.values():
        with file.open("rb+") as stream:
            os.fsync(stream.fileno())
    require_intact(scratch)
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with suppress(OSError):  # Another writer made it first, or a virus scanner is inside.
            scratch.rename(folder)
            return
    obsolete = {old for pattern in stale for old in folder.glob(pattern)} - moves.keys()
    changing = obsolete | moves.keys()
    for place, suffix in sorted({(new.parent, new.suffix) for new in moves}):
        kept = set(place.glob(f"[!.]*{suffix}")) - changing if place != folder else ()
        if kept:
            raise InputError(
                f"{place} holds other data that would be mixed in, such as {min(kept).name}: "
                "delete it, or choose another folder."
            )
    for path in changing:
        require_replaceable(path)
    notices = {p / NOTICE for p in (folder, *(c.parent for c in changing)) if len(changing) > 1}
    for path in changing:
        path.parent.mkdir(parents=True, exist_ok=True)
    for notice in sorted(notices):
        notice.touch()
    for old in obsolete:
        old.unlink()
    for destination, file in moves.items():
        file.replace(destination)
    for notice in notices:
        notice.unlink(missing_ok=True)


def require_replaceable(path: Path) -> None:
    """Windows cannot rename a file that is open, even to itself. Find that before any change."""
    if path.is_dir():
        raise InputError(f"{path} is a folder, where a file must go: move it, or write elsewhere.")
    try:
        with suppress(FileNotFoundError):
            path.replace(path)
    except PermissionError as error:
        problem = "Open in another program, or protected. Close it, or write elsewhere"
        raise PermissionError(error.errno, problem, str(path)) from error
