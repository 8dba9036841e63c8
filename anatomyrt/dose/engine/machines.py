"""A linac's collimator, and the limits of its delivery. Lengths are in the isocentre plane."""

import json
import tomllib
from dataclasses import asdict, dataclass, fields
from functools import cache
from importlib import resources
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from anatomyrt.dose.engine.kernels import BeamModel

FORMAT = 1
BUILT_IN = ("millennium-120", "hd-120", "agility")
MAX_NAME_LENGTH = 16  # Treatment Machine Name is a Short String (PS3.5).
BOUNDARY_TOLERANCE_MM = 0.05  # Planning systems round leaf boundaries to 0.1 mm.
JAWS = (("ASYMX", "ASYMY"), ("ASYMY",))


@dataclass(frozen=True)
class Machine:
    """The defaults are the generic machine's: usual values, and no one linac's."""

    name: str
    """What an RT Plan calls it."""
    boundaries_mm: tuple[float, ...]
    """Between the leaf pairs, rising."""
    jaws: tuple[str, ...] = ("ASYMX", "ASYMY")
    """Those that its RT Plans state."""
    has_x_jaws: bool = True
    """If not, any that are stated stay wide open."""
    field_mm: float = 400.0
    """The widest opening along the leaves' travel."""
    x_overtravel_mm: float = 200.0
    """How far past the axis an X jaw can go; without X jaws, a leaf."""
    y_overtravel_mm: float = 200.0
    leaf_span_mm: float = 400.0
    """The most that two leaves of one bank can be apart."""
    leaf_speed_mm_s: float = 25.0
    min_gap_mm: float = 0.5
    """Between opposed leaves that move while the beam is on."""
    min_static_gap_mm: float = 0.0
    """Between opposed leaves at rest."""
    transmission: float = 0.005
    """The share of the open fluence that passes through a leaf."""
    leaf_offset_mm: float = 0.0
    """How far each rounded tip lets the field past its position: half the dosimetric leaf gap."""
    dose_rate_mu_min: float = 600.0
    gantry_speed_deg_s: float = 6.0
    min_mu_per_deg: float = 0.1
    """In an arc."""
    sources: tuple[str, ...] = ()
    """Where the numbers came from."""

    def has_boundaries(self, boundaries_mm: ArrayLike) -> bool:
        own, other = np.array(self.boundaries_mm), np.asarray(boundaries_mm, float)
        return own.shape == other.shape and bool(abs(own - other).max() <= BOUNDARY_TOLERANCE_MM)

    def to_toml(self) -> str:
        values = {"format": FORMAT, **asdict(self)}
        return "".join(f"{k} = {json.dumps(v, ensure_ascii=False)}\n" for k, v in values.items())

    @classmethod
    def from_toml(cls, text: str) -> Self:
        """Raises ValueError or TypeError for anything but a valid machine."""
        values: dict[str, Any] = tomllib.loads(text)
        if values.pop("format", None) != FORMAT:
            raise ValueError(f"its format is not {FORMAT}")
        known = {field.name for field in fields(cls)}
        if unknown := values.keys() - known:
            raise ValueError(f"{min(unknown)} is no setting of a machine")
        if missing := known - values.keys() - {"sources"}:
            raise ValueError(f"it lacks {min(missing)}")
        values = {k: tuple(v) if isinstance(v, list) else v for k, v in values.items()}
        machine = cls(**values)
        machine.check()
        return machine

    def check(self) -> None:
        """Raise ValueError unless the numbers could describe a linac."""
        name = self.name if isinstance(self.name, str) and self.name.isprintable() else ""
        if not 1 <= len(name.strip()) <= MAX_NAME_LENGTH or "\\" in name:
            raise ValueError(f"its name is not 1 to {MAX_NAME_LENGTH} characters, with no \\")
        if self.jaws not in JAWS:
            raise ValueError('its jaws are not ["ASYMX", "ASYMY"] or ["ASYMY"]')
        if not isinstance(self.has_x_jaws, bool) or (self.has_x_jaws and self.jaws != JAWS[0]):
            raise ValueError("its has_x_jaws is not false, or true with ASYMX among its jaws")
        limits: dict[str, tuple[Any, float, float]] = {
            "number of leaf pairs": (len(self.boundaries_mm) - 1, 2, 250),
            "leaf width": (np.diff(self.boundaries_mm), 1, 70),
            "field_mm": (self.field_mm, 50, 600),
            "x_overtravel_mm": (self.x_overtravel_mm, 0, 300),
            "y_overtravel_mm": (self.y_overtravel_mm, 0, 300),
            "leaf_span_mm": (self.leaf_span_mm, 50, 600),
            "leaf_speed_mm_s": (self.leaf_speed_mm_s, 5, 200),
            "min_gap_mm": (self.min_gap_mm, 0, 10),
            "min_static_gap_mm": (self.min_static_gap_mm, 0, 10),
            "transmission": (self.transmission, 0, 0.1),
            "leaf_offset_mm": (self.leaf_offset_mm, -2, 3),
            "dose_rate_mu_min": (self.dose_rate_mu_min, 50, 3000),
            "gantry_speed_deg_s": (self.gantry_speed_deg_s, 1, 30),
            "min_mu_per_deg": (self.min_mu_per_deg, 0.01, 2),
        }
        for name, (value, low, high) in limits.items():
            if np.ndim(value) != (name == "leaf width"):
                raise ValueError(f"its {name} is not one number")
            if not np.all(np.greater_equal(value, low) & np.less_equal(value, high)):
                raise ValueError(f"its {name} is not between {low} and {high}")


@cache
def built_in_machine(name: str) -> Machine:
    """One of `BUILT_IN`."""
    file = resources.files("anatomyrt") / "data" / "machines" / f"{name}.toml"
    return Machine.from_toml(file.read_text(encoding="utf-8"))


def generic_machine(model: BeamModel) -> Machine:
    """Equal leaves across the field, of the width and transmission that a beam file states."""
    half = int(model.field_mm / 2 / model.leaf_width_mm)
    boundaries = tuple((np.arange(-half, half + 1) * model.leaf_width_mm).tolist())
    return Machine(
        "GENERIC", boundaries, field_mm=model.field_mm, transmission=model.leaf_transmission
    )


def machine_with_leaves(boundaries_mm: ArrayLike) -> Machine | None:
    """The built-in machine that has these leaves, if one does."""
    machines = map(built_in_machine, BUILT_IN)
    return next((each for each in machines if each.has_boundaries(boundaries_mm)), None)
