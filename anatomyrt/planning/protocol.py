"""What a department asks of a plan for one treatment site."""

from dataclasses import dataclass, field

from anatomyrt.dose.dvh.goals import Goal, Objective
from anatomyrt.planning.case import Beam
from anatomyrt.planning.definitions import operands, parse_definition
from anatomyrt.planning.names import sides_of

TARGETS = "targets"
"""What a ring surrounds when it surrounds every target rather than one organ."""


@dataclass(frozen=True)
class Role:
    """A target level or an organ, whatever a patient's files call it."""

    name: str
    aliases: tuple[str, ...] = ()
    objectives: tuple[Objective, ...] = ()
    goals: tuple[Goal, ...] = ()
    dose_gy: float = 0.0
    """A target's prescription."""
    personalised: bool = False
    """Whether the library may tighten an organ's objectives."""
    level: str = ""
    """The target level whose prescription a CTV, or a level less its boost, shares."""


@dataclass(frozen=True)
class Derived:
    """A structure that is made from others, for a patient whose files lack it."""

    name: str
    expression: str
    """Such as "CTV + 7 mm"."""


@dataclass(frozen=True)
class Ring:
    """The shell between two distances from a structure's surface, outside every target."""

    name: str
    around: str
    """TARGETS, or an organ."""
    inner_mm: float
    outer_mm: float
    max_gy: float
    weight: float = 1.0


@dataclass(frozen=True)
class Protocol:
    name: str
    fractions: int
    targets: tuple[Role, ...]
    """Highest dose first. They are matched as their union."""
    organs: tuple[Role, ...]
    beams: tuple[Beam, ...] = ()
    rings: tuple[Ring, ...] = ()
    grid_mm: float = 2.0
    """The spacing that anatomies are matched at."""
    derived: tuple[Derived, ...] = ()
    beams_side: str = ""
    """"left" or "right" if the beams are for a target on that side, and mirrored for the other."""
    source: str = field(default="", compare=False)
    """Where its goals come from."""
    text: str = field(default="", repr=False, compare=False)
    """The file that this was read from."""
    slips: tuple[str, ...] = field(default=(), compare=False)
    """Goals that are used as written, but were likely meant with another sign or unit."""

    @property
    def personalised(self) -> tuple[str, ...]:
        return tuple(organ.name for organ in self.organs if organ.personalised)

    @property
    def role_names(self) -> tuple[str, ...]:
        return tuple(role.name for role in (*self.targets, *self.organs))

    @property
    def structure_names(self) -> tuple[str, ...]:
        """Its roles, every name in its definitions, and the sides of any pair among them."""
        used = [
            n for d in self.derived for n in (d.name, *operands(parse_definition(d.expression)))
        ]
        names = [*self.role_names, *used]
        return tuple(dict.fromkeys([*names, *(side for n in names for side in sides_of(n))]))
