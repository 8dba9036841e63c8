"""One patient's anatomy and, where there is one, the plan."""

from dataclasses import dataclass, field

from anatomyrt.geometry.grid import Volume
from anatomyrt.geometry.origin import DicomOrigin
from anatomyrt.geometry.structure import Structure

MAX_DOSE_GY = 500
"""Above any prescription: a higher number is in cGy, or is no dose."""
POSITIONS = (
    *("HFS", "HFP", "FFS", "FFP", "HFDL", "HFDR", "FFDL", "FFDR"),
    *("LFP", "LFS", "RFP", "RFS", "AFDR", "AFDL", "PFDR", "PFDL"),
)
"""The defined terms of Patient Position (PS3.3 C.7.3.1.1.2)."""
PREDICTION_LABEL = "PREDICTED dose, not a plan"
"""Starts the description in every file of a predicted dose. Readers know it by this."""
PREDICTION_NOTE = "The dose is a prediction, and no plan's."


@dataclass(frozen=True)
class Beam:
    """IEC 61217 angles."""

    gantry_deg: float
    """The gantry's angle."""
    couch_deg: float = 0.0
    """The couch's angle."""
    collimator_deg: float = 0.0
    """The collimator's angle."""
    isocentre_mm: tuple[float, float, float] | None = None
    """In LPS."""
    energy_mv: float | None = None
    """The nominal energy."""


@dataclass(frozen=True, eq=False)
class Case:
    """One patient's structures and, where the files hold them, the CT, dose and plan."""

    id: str
    """A pseudonym: a case folder's name, or derived from the DICOM UIDs."""
    structures: dict[str, Structure]
    """By name, as the user's file spells it."""
    dose: Volume | None = None
    """In Gy, for the whole course."""
    ct: Volume | None = None
    """In Hounsfield units."""
    prescription_gy: dict[str, float] = field(default_factory=dict)
    """By target name. From the plan or the user, never guessed."""
    fractions: int | None = None
    """None where the files state no single number."""
    beams: tuple[Beam, ...] = ()
    """The treatment beams, without set-up fields."""
    position: str = ""
    """The DICOM Patient Position, such as HFS; empty where unknown."""
    technique: str = ""
    """IMRT, VMAT, 3DCRT and so on; empty where unknown."""
    origin: DicomOrigin | None = None
    """The DICOM study that an export refers to; None for a case folder."""
    notes: tuple[str, ...] = ()
    """What the user should know about how this case was read. Free of identities."""
    untied_gy: tuple[float, ...] = ()
    """Doses that the files state but tie to no one target. The user must say what they mean."""
    phase_fractions: tuple[int, ...] = ()
    """Of each plan or fraction group, where there are several. They may run in turn or together."""
    target_ranges_gy: tuple[tuple[float, float], ...] = ()
    """Where the plan only bounds a target's dose: the lowest and highest prescription that fit."""
    synthetic: bool = False
    """Whether this is a phantom and no patient."""
    has_predicted_dose: bool = False
    """Whether `dose` was written by `predict_dose`. It is then never taken for a plan's."""
