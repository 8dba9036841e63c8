"""The guard on every output: it replaces only our own earlier, unedited output of the same kind.

A workflow claims its destination before the work starts, and writes through the claim. Each write
leaves a receipt for every file, a checksum and the kind of output, in one hidden file beside them.
"""

import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from glob import escape
from pathlib import Path

from anatomyrt.errors import InputError
from anatomyrt.hashing import file_sha256
from anatomyrt.io.storage.atomic import atomic_folder, require_replaceable
from anatomyrt.io.storage.scratch import is_scratch, require_writable

RECEIPTS = ".anatomyrt-outputs"
_NOT_PATIENT_DATA = (".html", ".csv", ".json")
"""Outputs that no reader takes for a patient's image, contours or dose."""

Inputs = Iterable[Path | str | None]


@dataclass(frozen=True)
class Output:
    """A destination that may be written. Get one from `claim_folder` or `claim_file`."""

    folder: Path
    kind: str
    patterns: tuple[str, ...]
    inputs: tuple[Path, ...] = ()
    supersedes: tuple[str, ...] = ()
    is_ours: Callable[[Path], bool] | None = None
    name: str = ""
    """The file's name, where the output is one file."""

    @contextmanager
    def write(self) -> Iterator[Path]:
        """Give a scratch file or folder, which takes the output's place if the block succeeds.

        Earlier files that match the patterns and are not written again are deleted.
        """
        with atomic_folder(self.folder, self.patterns) as scratch:
            yield scratch / self.name
            if not is_scratch(self.folder):
                new = [file for file in scratch.rglob("*") if file.is_file()]
                # Checked again, because a person may have edited a file during the work.
                self._check(self.folder / file.relative_to(scratch) for file in new)
                self._record(new, scratch)

    def _check(self, others: Iterable[Path] = ()) -> None:
        matching = (old for pattern in self.patterns for old in self.folder.glob(pattern))
        existing = sorted({*matching, *(file for file in others if file.exists())})
        kinds: dict[str, set[str]] = {}
        for line in self._receipts():
            checksum, _, kind = line.partition(" ")
            kinds.setdefault(checksum, set()).add(kind)
        for file in existing:
            require_replaceable(file)
            if problem := self._problem(file, kinds):
                raise InputError(f"{file} {problem}, so it is not replaced: write elsewhere.")

    def _problem(self, file: Path, kinds: dict[str, set[str]]) -> str:
        if not file.is_file():
            return "is not a plain file"
        if any(self._is_read_from(file, source) for source in self.inputs):
            return "is an input of this job"
        if not file.stat().st_mode & stat.S_IWUSR:
            return "is read-only"
        if file.stat().st_size == 0:
            return ""
        written_as = kinds.get(file_sha256(file), set())
        if written_as & {self.kind, *self.supersedes} or (self.is_ours and self.is_ours(file)):
            return ""
        if written_as:
            return f"is part of our earlier {min(written_as)}"
        return f"is not on record as our {self.kind}, or has been edited since"

    def _is_read_from(self, file: Path, source: Path) -> bool:
        """Whether the file is that input, or is in an input folder that the output encloses."""
        inside = file.relative_to(self.folder).parents[:-1]
        return any(source.samefile(path) for path in (file, *(self.folder / p for p in inside)))

    def _receipts(self) -> list[str]:
        file = self.folder / RECEIPTS
        return file.read_text("utf-8", "replace").splitlines() if file.is_file() else []

    def _record(self, files: Iterable[Path], scratch: Path) -> None:
        """Receipts are only added, and before the files move, so a kill leaves none unaccounted."""
        lines = {f"{file_sha256(file)} {self.kind}" for file in files} - set(self._receipts())
        if lines:
            folder = self.folder if self.folder.exists() else scratch
            with (folder / RECEIPTS).open("a", encoding="utf-8") as stream:
                stream.write("".join(f"\n{line}" for line in sorted(lines)))


def claim_folder(
    folder: Path,
    kind: str,
    files: Sequence[str],
    inputs: Inputs = (),
    *,
    supersedes: Sequence[str] = (),
    is_ours: Callable[[Path], bool] | None = None,
) -> Output:
    """Refuse now a folder that could not take this output without a loss.

    Args:
        folder: Where to write. It may hold other files, which stay.
        kind: What the output is, such as "ITV export". Receipts store it, so never reword it.
        files: Every file that the job may write, as patterns such as "CT/*.dcm".
        inputs: Every file and folder that the job reads. What is not a path is passed over.
        supersedes: Other kinds of output that this one may replace.
        is_ours: Recognises an unedited file with no receipt, in a format that checks itself.
    """
    output = Output(folder, kind, tuple(files), _existing(inputs), tuple(supersedes), is_ours)
    _require_free(output)
    is_input = folder.exists() and any(folder.samefile(source) for source in output.inputs)
    if is_input and not all(pattern.endswith(_NOT_PATIENT_DATA) for pattern in files):
        raise InputError(
            f"{folder} is an input of this job, and the {kind} would be read as part of it: "
            "write to another folder."
        )
    return output


def claim_file(
    path: Path, kind: str, inputs: Inputs = (), *, is_ours: Callable[[Path], bool] | None = None
) -> Output:
    """As `claim_folder`, for one file."""
    output = Output(
        path.parent, kind, (escape(path.name),), _existing(inputs), (), is_ours, path.name
    )
    _require_free(output)
    return output


def _require_free(output: Output) -> None:
    if not is_scratch(output.folder):  # The enclosing output decides for it.
        output._check()
        require_writable(output.folder)


def _existing(inputs: Inputs) -> tuple[Path, ...]:
    return tuple(Path(source) for source in inputs if source and Path(source).exists())
