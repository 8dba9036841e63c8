"""Writing an RT Structure Set."""

import colorsys
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from pydicom import Dataset, uid

from anatomyrt.errors import InputError
from anatomyrt.geometry.contours import Contours
from anatomyrt.geometry.contours.slabs import SAME_PLANE_MM
from anatomyrt.geometry.structure import Structure
from anatomyrt.io.dicom.export.outlines import outlines
from anatomyrt.io.dicom.export.study import (
    MAX_DESCRIPTION_BYTES,
    RESEARCH_USE,
    Study,
    coordinates_element,
    decimals,
    item,
    reference,
    save,
    short_text,
)
from anatomyrt.io.dicom.images.series import Slice
from anatomyrt.io.dicom.images.stacks import is_even
from anatomyrt.io.dicom.structures import ELECTRON_DENSITY, MASS_DENSITY
from anatomyrt.motion.targets import NODE, TUMOUR, is_target, named_role
from anatomyrt.planning.names import TARGET_TYPES, possible_names, standard_name
from anatomyrt.synthetic import PHANTOM_LABEL

_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"  # What planning systems put in a study reference.
_TYPES = {target: target for target in TARGET_TYPES} | {"External": "EXTERNAL"}


def write_rtstruct(
    path: Path,
    structures: Mapping[str, Structure],
    study: Study,
    synthetic: bool = False,
    case_id: str = "",
    description: str = "",
) -> str:
    """Contours on the planes of the study's CT, numbered from 1 in order. Returns the UID."""
    if not structures:
        raise InputError("There are no structures to write.")
    series = study.series
    axes, heights = None, None
    if series:
        axes = series.first.axes
        heights = series.filled_heights if is_even(series.filled_heights) else series.heights
    drawn = [outlines(structure, axes, heights) for structure in structures.values()]
    for (name, structure), stack in zip(structures.items(), drawn, strict=True):
        if structure.volume_cc and not stack.polygons:
            raise InputError(f"{name} is too thin to outline: enlarge it, or leave it out.")
    kinds = {name: s.kind or _interpreted_type(name, s) for name, s in structures.items()}
    names = [
        (name, kinds[name], s.colour, s.density, s.points_mm) for name, s in structures.items()
    ]
    polygons = (polygon for stack in drawn for polygon in stack.polygons)
    content = case_id, description, names, series and series.first.uid, *polygons
    dataset = study.dataset(uid.RTStructureSetStorage, "RTSTRUCT", *content)
    dataset.StructureSetLabel = "AnatomyRT"
    dataset.StructureSetName = short_text(case_id)
    remarks = PHANTOM_LABEL if synthetic else "", RESEARCH_USE, description
    dataset.StructureSetDescription = short_text(
        ". ".join(filter(None, remarks)), MAX_DESCRIPTION_BYTES
    )
    dataset.StructureSetDate = dataset.StructureSetTime = ""
    dataset.ApprovalStatus = "UNAPPROVED"
    dataset.ReferencedFrameOfReferenceSequence = _frame_references(study)
    dataset.StructureSetROISequence = []
    dataset.ROIContourSequence = []
    dataset.RTROIObservationsSequence = []
    for number, (name, structure) in enumerate(structures.items(), start=1):
        roi = item(ROINumber=number, ROIName=short_text(name), ROIGenerationAlgorithm="")
        roi.ReferencedFrameOfReferenceUID = study.frame
        dataset.StructureSetROISequence.append(roi)
        colour = structure.colour or _colour(number)
        contours = item(ReferencedROINumber=number, ROIDisplayColor=list(colour))
        if shapes := _contours(drawn[number - 1], study) + _points(structure):
            contours.ContourSequence = shapes
        dataset.ROIContourSequence.append(contours)
        observation = item(ObservationNumber=number, ReferencedROINumber=number, ROIInterpreter="")
        observation.RTROIInterpretedType = kinds[name]
        if structure.density is not None:
            kind = MASS_DENSITY if structure.is_mass_density else ELECTRON_DENSITY
            value = decimals(structure.density)[0]
            observation.ROIPhysicalPropertiesSequence = [
                item(ROIPhysicalProperty=kind, ROIPhysicalPropertyValue=value)
            ]
        dataset.RTROIObservationsSequence.append(observation)
    save(path, dataset)
    return str(dataset.SOPInstanceUID)


def _interpreted_type(name: str, structure: Structure) -> str:
    """A defined term of PS3.3 C.8.8.8, by the name. CONTROL is its term for a planning aid."""
    if structure.points_mm and not structure.volume_cc:
        return "MARKER"
    if standard := standard_name(name):
        return _TYPES.get(standard, "ORGAN")
    likely = possible_names(name)
    if target := next((each for each in likely if each in TARGET_TYPES), None):
        return target
    if named_role(name) in (TUMOUR, NODE) and is_target(name, ""):
        return "GTV"
    return "ORGAN" if likely else "CONTROL"


def _points(structure: Structure) -> list[Dataset]:
    return [
        item(ContourGeometricType="POINT", NumberOfContourPoints=1, ContourData=decimals(point))
        for point in structure.points_mm
    ]


def _colour(number: int) -> tuple[int, ...]:
    """Hues a golden angle apart, so that no two are alike."""
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(number * 0.382 % 1, 0.8, 1))


def image_reference(image: Slice, study: Study) -> Dataset:
    link = reference(study.image_class, image.uid)
    if study.image_class != uid.CTImageStorage:
        link.ReferencedFrameNumber = image.index + 1
    return link


def _frame_references(study: Study) -> list[Dataset]:
    if study.series is None:
        return list(study.frame_references) or [item(FrameOfReferenceUID=study.frame)]
    images = [image_reference(image, study) for image in study.series.slices]
    series = item(SeriesInstanceUID=study.series.first.series, ContourImageSequence=images)
    link = reference(_STUDY_CLASS, study.attributes.StudyInstanceUID)
    link.RTReferencedSeriesSequence = [series]
    return [item(FrameOfReferenceUID=study.frame, RTReferencedStudySequence=[link])]


def _contours(stack: Contours, study: Study) -> list[Dataset]:
    polygons, contours = stack.polygons, []
    for polygon in polygons:
        contour = item(ContourGeometricType="CLOSED_PLANAR", NumberOfContourPoints=len(polygon))
        contour.add(coordinates_element("ContourData", polygon))
        contours.append(contour)
    if not polygons:
        return contours
    # Where the planes alone do not show how thick they are, and the CT may not be at hand.
    if not np.allclose(Contours(polygons).slabs, stack.slabs, rtol=0, atol=SAME_PLANE_MM / 5):
        thickness = np.diff(stack.slabs)
        for contour in contours if np.ptp(thickness) < SAME_PLANE_MM else ():
            contour.ContourSlabThickness = decimals(thickness.mean().round(6))[0]
    if series := study.series:
        along = np.array([polygon[0] for polygon in polygons]) @ series.first.axes[:, 2]
        for contour, gaps in zip(contours, np.abs(along[:, None] - series.heights), strict=True):
            if gaps.min() < 2 * SAME_PLANE_MM:
                image = series.slices[gaps.argmin()]
                contour.ContourImageSequence = [image_reference(image, study)]
    return contours
