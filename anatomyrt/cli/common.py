"""What every command shares: `--json`, progress, one-line errors, options and tables."""

import functools
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from anatomyrt.errors import USER_ERRORS, Hint, Problem
from anatomyrt.formatting import readable
from anatomyrt.progress import Progress, silent

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

EXISTING = click.Path(exists=True, path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
FILE = click.Path(dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)

output_folder = click.option(
    "-o", "--output", type=FOLDER, required=True, metavar="DIR", help="Folder to write into."
)
output_file = click.option("-o", "--output", type=FILE, required=True, help="File to write.")
show_name_option = click.option(
    "--show-name", is_flag=True, help="Put the patient's DICOM name and id beside the case id."
)
beam_option = click.option(
    "--beam", type=EXISTING_FILE, help="A file from `beam fit`.  [default: the generic 6 MV beam]"
)
voxel_option = click.option(
    "--voxel-mm", type=float, nargs=3, default=(2.0, 2.0, 2.5), help="The CT's voxel: x, y, z."
)
device_option = click.option(
    "--device", type=click.Choice(["cpu", "cuda"]), default="cpu", help="Where to compute."
)
scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", help="A Dask scheduler to use instead of local processes."
)
workers_option = click.option(
    "--workers", type=click.IntRange(min=1), help="Local processes.  [default: one for each core]"
)


def together(*options: Decorator) -> Decorator:
    def apply(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


def outline(result: Mapping[str, Any], indent: str = "") -> str:
    """A result as indented text."""
    lines = []
    for key, value in result.items():
        label = indent + key
        if isinstance(value, dict):
            lines += [label, outline(value, indent + "  ")] if value else []
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            lines += [label, table(list(value[0]), [row.values() for row in value])]
        elif key == "notes":
            lines += [indent + note for note in value]
        elif value != []:
            lines.append(f"{label}: {readable(value)}")
    return "\n".join(lines)


def table(header: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    """Aligned columns for a terminal."""
    cells = [list(header), *([readable(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=False)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def as_option(hint: Hint) -> str:
    """Where the running command takes a hint's setting; nothing if it does not."""
    for parameter in click.get_current_context().command.params:
        if parameter.name == hint.setting and isinstance(parameter, click.Option):
            needs_quotes = parameter.nargs == 1 and {" ", "="} & set(hint.example)
            example = f'"{hint.example}"' if needs_quotes else hint.example
            return f"with {max(parameter.opts, key=len)} {example}".rstrip()
    return ""


def job(
    command: Callable[..., Any] | None = None,
    *,
    text: Callable[[Any], str] = outline,
    omit: Sequence[str] = (),
) -> Any:
    """Make a function that takes `progress` and returns a result into a command's body.

    Use it as `@job`, or `@job(text=formatter)`, directly above the function. `omit` names the
    bulky keys, such as curves, that `--json` leaves out at any depth.
    """
    if command is None:
        return functools.partial(job, text=text, omit=omit)

    @click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
    @functools.wraps(command)
    def run(as_json: bool, **arguments: Any) -> None:
        try:
            with _progress_on_stderr() as progress:
                result = command(progress=progress, **arguments)
        except USER_ERRORS as error:
            raise click.ClickException(Problem.of(error).worded(as_option)) from error
        if as_json:
            click.echo(json.dumps(_without(omit, result), indent=1, allow_nan=False))
        else:
            click.echo(text(result))

    return run


def _without(keys: Sequence[str], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without(keys, item) for key, item in value.items() if key not in keys}
    return [_without(keys, item) for item in value] if isinstance(value, list) else value


@contextmanager
def _progress_on_stderr() -> Iterator[Progress]:
    """A bar on a terminal. Logs and pipes get none, so that an error is their only line."""
    if not sys.stderr.isatty():
        yield silent
        return
    from tqdm import tqdm

    layout = "{percentage:3.0f}% |{bar:24}| {elapsed} {desc}"
    with tqdm(total=1.0, bar_format=layout, leave=False) as bar:

        def show(fraction: float, message: str) -> None:
            bar.n = min(fraction, 1.0)
            bar.set_description_str(message)

        yield show
