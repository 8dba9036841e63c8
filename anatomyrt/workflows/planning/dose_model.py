"""A library's dose model and its cases' features, each computed once and kept in its caches."""

from collections.abc import Sequence

from anatomyrt.hashing import fingerprint, sha256
from anatomyrt.io.library import Library
from anatomyrt.planning.case import Case
from anatomyrt.planning.entry import Entry
from anatomyrt.planning.prediction.features import FEATURES_VERSION, Description, describe
from anatomyrt.planning.prediction.model import (
    MIN_CASES,
    MODEL_VERSION,
    DoseModel,
    fit_dose_model,
    stable_sample,
)
from anatomyrt.planning.protocol import Protocol
from anatomyrt.planning.roles import Roles
from anatomyrt.progress import Progress, silent, span


def describe_case(case: Case, roles: Roles, protocol: Protocol) -> Description:
    return describe(
        {role: case.structures[name] for role, name in roles.targets.items()},
        roles.levels_gy,
        {role: case.structures[name] for role, name in roles.organs.items()},
        _gantry_deg(protocol),
        case.dose,
    )


def patient_images(case: Case, roles: Roles, protocol: Protocol) -> tuple:
    from anatomyrt.planning.prediction.point_features import AnatomyImages

    structures = {role: case.structures[name] for role, name in roles.names.items()}
    levels = {role: gy / roles.top_dose_gy for role, gy in roles.levels_gy.items()}
    description = describe_case(case, roles, protocol)
    return AnatomyImages.of(structures, levels), description, _gantry_deg(protocol)


def description_cache(protocol: Protocol) -> str:
    """The kind of cache that holds descriptions for this protocol's beams."""
    return f"description-{FEATURES_VERSION}-{sha256(repr(_gantry_deg(protocol)))[:8]}"


def descriptions(
    library: Library, cases: Sequence[str], progress: Progress = silent
) -> dict[str, Description]:
    def stored(number: int, case: str) -> Description:
        def compute() -> object:
            progress(number / len(cases), "Describing the library's cases")
            planned = library.case(case, ct=False)
            return vars(describe_case(planned, library.roles(case), library.protocol))

        kind = description_cache(library.protocol)
        return Description(**library.cached(kind, library.entry(case).digest, compute, case))

    return {case: stored(number, case) for number, case in enumerate(cases)}


def dose_model(
    library: Library, entries: Sequence[Entry], progress: Progress = silent
) -> DoseModel | None:
    """Fitted to these plans alone; None if they are too few."""
    if len(entries) < MIN_CASES:
        return None
    cases = stable_sample(entry.id for entry in entries)

    def compute() -> object:
        described = descriptions(library, cases, span(progress, 0, 0.5))
        return vars(fit_dose_model(described, span(progress, 0.5, 1)))

    plans = [(case, library.entry(case).digest) for case in cases]
    key = fingerprint(description_cache(library.protocol), plans)
    return DoseModel(**library.cached(f"model-{MODEL_VERSION}", key, compute))


def _gantry_deg(protocol: Protocol) -> list[float]:
    return [beam.gantry_deg for beam in protocol.beams]
