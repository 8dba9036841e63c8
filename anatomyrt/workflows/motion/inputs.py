"""Reading the files that a workflow on a 4DCT takes."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from anatomyrt.errors import InputError
from anatomyrt.geometry.structure import Structure
from anatomyrt.io.fourdct import read_fourdct
from anatomyrt.io.fourdct.points import matching_phase, read_points
from anatomyrt.io.fourdct.structures import structure_path
from anatomyrt.io.images import read_structures
from anatomyrt.io.storage.work_cache import WorkCache
from anatomyrt.motion.cache import StepCache
from anatomyrt.motion.fourdct import FourDCT
from anatomyrt.motion.options import ModelOptions
from anatomyrt.motion.propagation.phase import PreparedPhase
from anatomyrt.motion.scan import PreparedScan, nearest
from anatomyrt.progress import Progress, silent
from anatomyrt.workflows.motion.options import FourDCTOptions

DEFAULTS: FourDCTOptions = FourDCTOptions()


def read_inputs(
    fourdct: Path | str,
    structures: Sequence[Path | str] = (),
    options: FourDCTOptions = DEFAULTS,
    progress: Progress = silent,
) -> tuple[FourDCT, ModelOptions]:
    """The arguments of `build_model`."""
    images = read_fourdct(Path(fourdct), structures, options.phase_table, progress)
    percents = [phase.percent for phase in images.phases]
    points, corrections = options.points, options.corrections
    images = replace(images, position=options.position.upper() or images.position)
    return images, ModelOptions(
        targets=options.targets,
        points=read_points(Path(points), percents) if points else {},
        corrections=_read_corrections(Path(corrections), percents) if corrections else {},
        vertices=options.vertices,
        cache=StepCache(WorkCache(Path(options.cache)) if options.cache else None),
    )


def chosen_phase(scan: PreparedScan, percent: float) -> PreparedPhase:
    """The phase that the user named, which the scan must have."""
    return nearest(scan.phases, matching_phase(percent, scan.percents.tolist(), "The phase"))


def describe_sources(images: FourDCT) -> str:
    """The structure sets that were read, for an export's description."""
    return " ".join(f"From: {source}." for source in images.structure_sets)


def input_paths(
    fourdct: Path | str, structures: Iterable[Path | str], options: FourDCTOptions
) -> list[Path]:
    """All that is read, so that no output replaces it."""
    others = options.points, options.phase_table, options.corrections
    paths = fourdct, *map(structure_path, structures), *others
    return [Path(path) for path in paths if path and isinstance(path, str | Path)]


def _read_corrections(folder: Path, percents: list[float]) -> dict[float, dict[str, Structure]]:
    if not folder.is_dir():
        raise InputError(f"There is no folder of corrections at {folder}: check the path.")
    corrections = {}
    for file in sorted(folder.glob("*.nrrd")):
        if not (number := re.fullmatch(r"(\d+(\.\d+)?)\.seg\.nrrd", file.name)):
            raise InputError(f"Name the correction {file.name} by its phase, like 30.seg.nrrd.")
        corrections[matching_phase(float(number[1]), percents, file.name)] = read_structures(file)
    return corrections
