"""The processor time and memory of every command, on a small input and on a larger one.

Where the larger input is under ten times the usual size, the time there is extrapolated along the
line through the two. Linux and macOS only.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np

from anatomyrt.cli.main import main
from anatomyrt.geometry.grid import Grid, Volume
from anatomyrt.io.images import write_volume
from anatomyrt.io.surfaces import write_surface
from anatomyrt.io.tables import write_table
from anatomyrt.phantoms.thorax import Thorax
from anatomyrt.workflows.planning.library import list_cases
from Testing.benchmarks.harness import DATA, ROOT, Timing
from Testing.motion.traces import irregular_trace

ELSEWHERE = (
    *("demo", "library audit", "library improve", "phantom fluences"),
    *("plan auto", "plan predict", "study motion", "study planning"),
)
"""These plan or fit models, and have topics of their own."""


@dataclass(frozen=True)
class Family:
    """Commands that run in turn in one folder, on inputs whose size has one unit."""

    unit: str
    sizes: tuple[float, ...]
    """The small one, then the larger."""
    usual: float
    lines: Callable[[Path, float], Iterable[str]]
    """Writes what no command does, and gives the commands' arguments."""


def fourdct(folder, million_voxels):
    """The usual size is ten phases of 512 × 512 × 140."""
    scale = (367 / million_voxels) ** (1 / 3)
    grid = Grid.covering((-150, -100, -150), (150, 100, 150), 2.0 * scale)
    dose = 60 * np.exp(-np.square((grid.centres() - (-75, 15, 5)) / 60).sum(axis=-1))
    write_volume(folder / "dose.nrrd", Volume(grid, dose.astype(np.float32)))
    return [
        f"phantom thorax -o . --contoured 50 --voxel-mm {scale} {scale} {2.14 * scale}",
        "inspect 4dct",
        "motion check 4dct",
        "motion contours 4dct --phase 0 -o phase.seg.nrrd",
        "motion itv 4dct -o itv",
        "motion strategies 4dct -o strategies",
        "motion images 4dct -o images",
        "motion build 4dct -o thorax.model",
        "motion validate 4dct -o validation",
        "motion adapt thorax.model 4dct/phase_50 -o day.model",
        "motion dose thorax.model dose.nrrd --prescription-gy 54 -o dose",
    ]


def recording(folder, seconds):
    """Frames of 5,000 points at 10 Hz."""
    phantom = "--voxel-mm 6 6 6 --phases 5 --format nrrd"
    measure(folder, f"phantom thorax -o . {phantom} --seconds {seconds}")
    measure(folder, "motion build 4dct --structures structures -o thorax.model")
    return ["motion track thorax.model frames -o tracked --latency-ms 200"]


def trace(folder, minutes):
    """Three columns at 30 Hz."""
    rows = np.column_stack(irregular_trace(5, 60 * minutes, rate_hz=30))
    write_table(folder / "trace.csv", ["time_s", "x", "y", "z"], rows)
    return ["motion forecast trace.csv --horizon-ms 400 -o forecast.csv"]


def surfaces(folder, vertices):
    for name, time_s in (("a", 0.0), ("b", 2.5)):
        write_surface(folder / f"{name}.ply", Thorax().skin(time_s, (340 * 480 / vertices) ** 0.5))
    return ["motion register a.ply b.ply -o moved.ply", "compare b.ply moved.ply"]


def cohort(folder, patients):
    """Too few to fit a dose model. `[match]` times a library of 10,000."""
    measure(folder, "phantom pelvis -o new --count 1 --seed 100 --dose fall-off")
    yield f"phantom pelvis -o past --count {patients} --dose fall-off"
    yield "dvh past --workers 1"
    yield "plan check cervix past --workers 1"
    yield "library add cervix.library past --protocol cervix --workers 1"
    yield "library list cervix.library"
    yield "plan match cervix.library new -o match"
    case = list_cases(folder / "cervix.library").cases[0].case
    yield f"plan review match --reject {case}=trial"
    yield "plan export match --format eclipse -o objectives.xml"
    yield f"library remove cervix.library {case}"


def fixed(folder, _):
    """These inputs come in one size."""
    if not DATA.is_dir():
        return []
    (folder / "data").symlink_to(DATA.resolve())
    return [
        "library protocol cervix -o cervix.toml",
        "beam fit data/beam-6mv/synergy -o beam.json",
        "beam machine data/clinical-plans/hd120-vmat.dcm -o machine.toml",
        "plan recalculate data/clinical-plans/brain-vmat -o recalculated",
    ]


FAMILIES = (
    Family("million voxels", (6, 367), 367, fourdct),
    Family("seconds", (10, 200), 120, recording),
    Family("minutes", (1, 200), 20, trace),
    Family("vertices", (1500, 150_000), 15_000, surfaces),
    Family("patients", (3, 15), 200, cohort),
    Family("input", (1,), 1, fixed),
)


def run(large):
    timings = [timing for family in FAMILIES for timing in time_family(family, large)]
    if missing := set(command_names(main)) - {*ELSEWHERE, *(t.feature for t in timings)}:
        click.echo(f"Not timed: {', '.join(sorted(missing))}")
    return timings


def time_family(family, large):
    """The seconds are those of the largest input that ran."""
    sizes, runs = family.sizes[: 1 + large], []
    for size in sizes:
        with tempfile.TemporaryDirectory() as scratch:
            lines = family.lines(Path(scratch), size)
            runs.append({name_of(line): measure(Path(scratch), line) for line in lines})
    for name in runs[0]:
        measured = [each[name] for each in runs]
        notes = [
            f"{size:,} {family.unit}: {seconds:.1f} s, {gb:.1f} GB"
            for size, (seconds, gb) in zip(sizes, measured, strict=True)
        ]
        if len(sizes) > 1 and sizes[-1] < 10 * family.usual:
            small, larger = (seconds for seconds, _ in measured)
            slope = max(larger - small, 0) / (sizes[1] - sizes[0])
            tenfold = larger + slope * (10 * family.usual - sizes[1])
            notes.append(f"{10 * family.usual:,}: about {tenfold:.0f} s, extrapolated")
        yield Timing(name, "command", measured[-1][0], note="; ".join(notes))


def measure(folder, line):
    """Processor seconds, and the peak memory in GB, which starts from that of this process."""
    words = [sys.executable, "-m", "anatomyrt", *line.split()]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    with tempfile.TemporaryFile("w+") as said:
        child = subprocess.Popen(words, cwd=folder, env=environment, stdout=said, stderr=said)
        _, status, used = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode:
            said.seek(0)
            raise RuntimeError(f"{line}: {said.read()[-2000:]}")
    return used.ru_utime + used.ru_stime, used.ru_maxrss / (
        1e9 if sys.platform == "darwin" else 1e6
    )


def name_of(line):
    return next(name for name in command_names(main) if line.startswith(name))


def command_names(group):
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from (f"{name} {each}" for each in command_names(command))
        else:
            yield name
