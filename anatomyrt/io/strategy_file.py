"""A `StrategyBasis` as a scratch file, which passes from a panel's worker to the panel."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from anatomyrt.geometry.grid import Grid
from anatomyrt.geometry.surface import Surface
from anatomyrt.io.storage.packing import pack, unpack_file
from anatomyrt.io.storage.raw import reading_scratch
from anatomyrt.motion.management.basis import StrategyBasis, TargetBasis
from anatomyrt.motion.management.breathing import Breaths
from anatomyrt.motion.model import Track


def write_basis(path: Path, basis: StrategyBasis) -> None:
    plain = {key: value for key, value in asdict(basis).items() if not key.startswith("_")}
    path.write_bytes(pack(plain))


def read_basis(path: Path) -> StrategyBasis:
    with reading_scratch():
        plain = unpack_file(path)
    targets = {name: _target(**target) for name, target in plain["targets"].items()}
    breaths = Breaths(**plain["breaths"]) if plain["breaths"] else None
    return StrategyBasis(plain["percents"], plain["depths"], _grid(plain["ct"]), targets, breaths)


def _target(track: Any, grid: Any, lung_grid: Any, **rest: Any) -> TargetBasis:
    followed = Track(Surface(**track["reference"]), track["displacements"], tuple(track["sources"]))
    return TargetBasis(track=followed, grid=_grid(grid), lung_grid=_grid(lung_grid), **rest)


def _grid(plain: Any) -> Grid:
    return Grid(tuple(plain["shape"]), plain["origin"], plain["axes"])
