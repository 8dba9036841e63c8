"""A matched patient's predicted 3D dose."""

from dataclasses import replace
from functools import partial

from anatomyrt.errors import InputError
from anatomyrt.io.library import Library
from anatomyrt.planning.case import Case
from anatomyrt.planning.matching.anatomy import anatomy_of
from anatomyrt.planning.matching.eligibility import Filters, eligible
from anatomyrt.planning.matching.identity import Identity
from anatomyrt.planning.matching.result import MatchResult
from anatomyrt.planning.prediction.model import MIN_CASES
from anatomyrt.planning.prediction.volume import NO_BODY_MM, DoseForecast
from anatomyrt.planning.review.expected_dose import require_dose_prediction
from anatomyrt.planning.roles import BODY
from anatomyrt.progress import Progress, silent, span
from anatomyrt.workflows.planning.basis import as_matched
from anatomyrt.workflows.planning.dose_model import images_of, pool_model
from anatomyrt.workflows.planning.found_contours import with_found_contours

NO_BODY = (
    f"There is no body outline or CT, so only the structures and {NO_BODY_MM:g} mm round the "
    "targets are predicted, as if all were tissue."
)


def forecast_dose(
    library: Library, case: Case, match: MatchResult, progress: Progress = silent
) -> DoseForecast:
    """The slow part of a 3D prediction, which no review changes. `predicted_dose` finishes it.

    `case` is as its files state it. Its CT only serves to find a body that is not drawn.
    """
    require_dose_prediction(replace(match, review=replace(match.review, rejected={})))
    case, roles, protocol = as_matched(case, match), match.roles(), library.protocol
    anatomy = anatomy_of(case, roles, protocol.grid_mm)
    patient = library.patient_hash(case.origin.patient_key) if case.origin else ""
    masks = [organ.values for organ in anatomy.organs.values()]
    pool = eligible(
        Identity(match.case, patient, anatomy.landmarks, masks),
        roles,
        library.entries(match.settings.computed),
        Filters(**match.settings.filters),  # type: ignore[arg-type]
        protocol,
    )
    model = pool_model(library, pool, span(progress, 0, 0.5))
    if not model:
        raise InputError(f"A 3D dose needs {MIN_CASES} comparable plans: add more to the library.")
    progress(0.5, "Predicting the dose")
    outlined = case if roles.body else with_found_contours(case, [BODY], library.answers)
    body = outlined.structures.get(roles.body or BODY)
    body = body if body and body.volume_cc and (roles.body or outlined is not case) else None
    images = images_of(case, roles, protocol)
    forecast = DoseForecast.of(
        {name: case.structures[name] for name in roles.targets.values()},
        {name: case.structures[name] for name in roles.organs.values()},
        body,
        partial(model.doses_at, images),
    )
    notes = [note for note in outlined.notes if note not in case.notes] if body else [NO_BODY]
    return replace(forecast, raw=replace(forecast.raw, notes=tuple(notes)))
