"""A library's dose model and its cases' features, each computed once and kept in its caches."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from anatomyrt.hashing import fingerprint, sha256
from anatomyrt.io.library import Library
from anatomyrt.planning.case import Case
from anatomyrt.planning.entry import Entry
from anatomyrt.planning.matching.eligibility import Pool
from anatomyrt.planning.prediction.beam_angles import axial_angles_deg
from anatomyrt.planning.prediction.features import (
    FEATURES_VERSION,
    Description,
    anatomy_images,
    describe,
)
from anatomyrt.planning.prediction.model import (
    LARGE_LIBRARY,
    MIN_CASES,
    MODEL_VERSION,
    DoseModel,
    fit_dose_model,
    stable_sample,
)
from anatomyrt.planning.protocol import Protocol
from anatomyrt.planning.roles import Roles
from anatomyrt.progress import Progress, silent, span

if TYPE_CHECKING:
    from anatomyrt.planning.prediction.point_features import AnatomyImages


def images_of(case: Case, roles: Roles, protocol: Protocol) -> "AnatomyImages":
    targets = {role: case.structures[name] for role, name in roles.targets.items()}
    body = case.structures.get(roles.body or "")
    return anatomy_images(
        targets,
        roles.levels_gy,
        {role: case.structures[name] for role, name in roles.organs.items()},
        axial_angles_deg(protocol, case.position, list(targets.values()), body),
        body,
    )


def describe_case(case: Case, roles: Roles, protocol: Protocol) -> Description:
    return describe(images_of(case, roles, protocol), case.dose)


def description_cache(protocol: Protocol) -> str:
    """The kind of cache that holds descriptions for this protocol's beams."""
    beams = [(beam.gantry_deg, beam.couch_deg) for beam in protocol.beams]
    return f"description-{FEATURES_VERSION}-{sha256(repr((beams, protocol.beams_side)))[:8]}"


def descriptions(
    library: Library, cases: Sequence[str], progress: Progress = silent
) -> dict[str, Description]:
    described = {}
    for number, case in enumerate(cases):
        progress(number / len(cases), "Describing the library's cases")
        described[case] = description_of(library, case)
    return described


def description_of(library: Library, case: str) -> Description:
    def compute() -> object:
        planned = library.case(case, ct=False)
        return vars(describe_case(planned, library.roles(case), library.protocol))

    kind = description_cache(library.protocol)
    return Description(**library.cached(kind, library.entry(case).digest, compute, case))


def usual_entries(library: Library, entries: Sequence[Entry]) -> list[Entry]:
    """Those that are comparable to the protocol's prescription."""
    usual = library.protocol.targets[0].dose_gy, library.protocol.fractions
    return [entry for entry in entries if entry.is_comparable(*usual)]


def dose_model(
    library: Library,
    entries: Sequence[Entry],
    progress: Progress = silent,
    own_plans: Collection[str] = (),
) -> DoseModel | None:
    """Learned from these plans alone; None if they are too few.

    A large library is not fitted again without a patient's `own_plans`. She is predicted by the
    one of its networks that left them out.
    """
    if len(entries) < MIN_CASES:
        return None
    own = usual_entries(library, [library.entry(case) for case in own_plans])
    if own and len(entries) >= LARGE_LIBRARY:
        whole = _fitted(library, [*entries, *own], progress)
        if model := whole.without(own_plans):
            return model
    return _fitted(library, entries, progress)


def _fitted(library: Library, entries: Sequence[Entry], progress: Progress) -> DoseModel:
    cases = stable_sample(entry.id for entry in entries)

    def compute() -> object:
        described = descriptions(library, cases, span(progress, 0, 0.5))
        return fit_dose_model(described, span(progress, 0.5, 1)).to_plain()

    plans = [(case, library.entry(case).digest) for case in cases]
    key = fingerprint(description_cache(library.protocol), plans)
    return DoseModel.from_plain(library.cached(f"model-{MODEL_VERSION}", key, compute))


def pool_model(library: Library, pool: Pool, progress: Progress = silent) -> DoseModel | None:
    """The model for a patient who may be matched to this pool."""
    own_plans = pool.excluded.get("same patient", ())
    return dose_model(library, pool.entries, progress, own_plans) if pool.comparable else None
