"""Volumes, masks, segmentations and sequences in NRRD, NIfTI and MetaImage files."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from anatomyrt.arguments import checked
from anatomyrt.arrays import Array
from anatomyrt.errors import InputError
from anatomyrt.geometry.grid import Grid, Volume
from anatomyrt.geometry.structure import Structure
from anatomyrt.io.images.itk_files import DAMAGE, itk_name, require_room_for, require_whole
from anatomyrt.io.images.nifti import NiftiHeader, is_nifti, read_nifti_header, read_nifti_values
from anatomyrt.io.repeated_names import distinct_names
from anatomyrt.io.storage.atomic import atomic_file

IMAGE_SUFFIXES = (".seg.nrrd", ".seq.nrrd", ".nrrd", ".nhdr", ".nii.gz", ".nii", ".mha", ".mhd")
MAX_VALUES = 2_000_000_000
MAX_LABELS = 1000
VOXEL_SIZES_MM = (0.01, 100.0)
"""These three limits lie far beyond any clinical image, and only stop damaged files."""
_SEGMENT_KEY = re.compile(r"(Segment\d+_)(?:ID|Name)")
_DESCRIPTION_KEY = "AnatomyRT_Description"
_PROPAGATED_TAG = "AnatomyRT.Source:propagated"


def image_stem(path: Path) -> str | None:
    """The file's name without its image suffix; None if it is not named like an image."""
    suffix = next((s for s in IMAGE_SUFFIXES if path.name.lower().endswith(s)), None)
    return None if suffix is None else path.name[: -len(suffix)]


def read_volume(path: Path) -> Volume:
    grid, layers, _ = _read(path)
    if len(layers) != 1:
        raise InputError(f"{path.name} holds {len(layers)} volumes: give a file with one.")
    return Volume(grid, layers[0])


def write_volume(path: Path, volume: Volume, description: str = "") -> None:
    _write(path, volume, {_DESCRIPTION_KEY: description} if description else {})


def read_description(path: Path) -> str:
    """What `write_volume` was given, from the header alone. NIfTI keeps none."""
    if is_nifti(path):
        return ""
    import SimpleITK as sitk

    reader = sitk.ImageFileReader()
    reader.SetFileName(itk_name(path))
    with _reading(path):
        reader.ReadImageInformation()
    has_one = reader.HasMetaDataKey(_DESCRIPTION_KEY)
    return str(reader.GetMetaData(_DESCRIPTION_KEY)) if has_one else ""


def read_sequence(path: Path) -> tuple[list[Volume], list[str]]:
    """The frames of a `.seq.nrrd`, and their index values (empty if the file gives none)."""
    grid, layers, fields = _read(path)
    labels = next((v for k, v in fields.items() if re.fullmatch(r"axis \d index values", k)), "")
    return [Volume(grid, np.ascontiguousarray(layer)) for layer in layers], labels.split()


def write_sequence(path: Path, volumes: Sequence[Volume], labels: Sequence[str]) -> None:
    """Write frames that share a grid; `labels` are their numeric index values."""
    stacked = Volume(volumes[0].grid, np.stack([v.values for v in volumes], axis=-1))
    _write(path, stacked, {"axis 0 index type": "numeric", "axis 0 index values": " ".join(labels)})


@checked
def read_structures(path: Path | str) -> dict[str, Structure]:
    """Read the structures in one NRRD, NIfTI or MetaImage file. For DICOM, use `read_case`.

    Args:
        path: A Slicer segmentation, a NIfTI label map that names its labels, or a mask.

    Returns:
        Every segment or label by name. A plain mask is named after its file.
    """
    path = Path(path)
    grid, layers, fields = _read(path)
    found = _segments(path, grid, layers, fields)
    if not found and len(labels := label_names(path)) > 1 and len(layers) == 1:
        found = _labelled(path, Volume(grid, layers[0]), labels)
    if not found:
        found = {1: _structure(image_stem(path) or path.stem, grid, _binary(layers, path))}
    return {name: replace(found[n], name=name) for n, name in distinct_names(found).items()}


def require_placed_alike(paths: Iterable[Path]) -> None:
    """Images that state no place in the patient can only be laid on others of the same voxels."""
    headers = {path: _nifti_header(path) for path in paths}
    unplaced = [path for path, header in headers.items() if header and not header.is_placed]
    lattices = {
        (h.grid.shape, *h.grid.spacing.round(3)) if h and not h.is_placed else None
        for h in headers.values()
    }
    if unplaced and len(lattices) > 1:
        raise InputError(
            f"{unplaced[0].name} has neither a qform nor an sform, so its place among the other "
            "files is unknown: save it again with the CT's geometry."
        )


def _nifti_header(path: Path) -> NiftiHeader | None:
    with _reading(path):
        return read_nifti_header(path) if is_nifti(path) else None


def label_names(path: Path) -> dict[int, str]:
    """By value, the names in a NIfTI label map's table; empty for any other file."""
    header = _nifti_header(path)
    return {value: name for value, name in header.labels.items() if value} if header else {}


def _labelled(path: Path, image: Volume, names: dict[int, str]) -> dict[int, Structure]:
    """The labels that occur. A table often lists every organ that its tool knows."""
    image = image.cropped(margin=1)
    values = np.unique(image.values[image.values != 0]).tolist()
    if any(value % 1 for value in values) or len(values) > MAX_LABELS:
        raise InputError(f"{path.name} names labels but holds other values: save it again.")
    return {
        value: _structure(names.get(value) or f"Label {value}", image.grid, image.values == value)
        for value in map(int, values)
    }


def _segments(
    path: Path, grid: Grid, layers: Array, fields: dict[str, str]
) -> dict[int, Structure]:
    if "Segmentation_Extent" in fields:
        raise InputError(
            f"{path.name} is in Slicer's obsolete four-axis segmentation layout: open it in "
            "Slicer, and save it again."
        )
    prefixes = {found[1] for key in fields if (found := _SEGMENT_KEY.fullmatch(key))}
    structures = {}
    for position, prefix in enumerate(sorted(prefixes, key=lambda p: int(p[len("Segment") : -1]))):
        segment = {k.removeprefix(prefix): v for k, v in fields.items() if k.startswith(prefix)}
        name = segment.get("Name") or segment.get("ID", prefix[:-1])
        if re.search(r"[\ud800-\udfff]", name):
            raise InputError(f"{path.name} has a segment name that is not UTF-8: save it again.")
        try:
            # Before Slicer 4.11 each segment had a layer to itself, and no label value.
            layer = layers[int(segment.get("Layer", position if len(layers) > 1 else 0))]
            mask = layer == int(segment["LabelValue"]) if "LabelValue" in segment else layer != 0
            colour = [round(255 * float(part)) for part in segment.get("Color", "").split()]
        except (ValueError, IndexError, OverflowError) as error:
            raise InputError(f"{path.name} has a damaged segment: save it again.") from error
        propagated = _PROPAGATED_TAG in segment.get("Tags", "").split("|")
        structure = _structure(name, grid, mask, colour)
        structures[position + 1] = replace(structure, propagated=propagated)
    return structures


def write_segmentation(
    path: Path, structures: Iterable[Structure], grid: Grid, case_id: str = ""
) -> None:
    """Write a Slicer `.seg.nrrd`, with structures that overlap on separate layers."""
    layers, labels_used = [np.zeros(grid.shape, np.uint8)], [0]
    fields = {"AnatomyRT_CaseID": " ".join(case_id.splitlines())} if case_id else {}
    for number, structure in enumerate(structures):
        mask = structure.equal_volume_mask(grid)
        free = (n for n, used in enumerate(labels_used) if used < 255 and not layers[n][mask].any())
        layer = next(free, len(layers))
        if layer == len(layers):
            layers.append(np.zeros(grid.shape, np.uint8))
            labels_used.append(0)
        labels_used[layer] += 1
        layers[layer][mask] = labels_used[layer]
        segment = {
            "ID": f"Segment_{number + 1}",
            "Name": " ".join(structure.name.splitlines()),
            "Layer": str(layer),
            "LabelValue": str(labels_used[layer]),
            "Extent": " ".join(f"0 {n - 1}" for n in grid.shape[::-1]),
        }
        if structure.propagated:
            segment["Tags"] = f"{_PROPAGATED_TAG}|"
        if structure.colour:
            segment["Color"] = " ".join(f"{part / 255:.6f}" for part in structure.colour)
        fields |= {f"Segment{number}_{key}": value for key, value in segment.items()}
    fields["Segmentation_MasterRepresentation"] = "Binary labelmap"
    fields["Segmentation_ReferenceImageExtentOffset"] = "0 0 0"
    _write(path, Volume(grid, layers[0] if len(layers) == 1 else np.stack(layers, -1)), fields)


def _structure(name: str, grid: Grid, mask: Array, colour: Sequence[int] = ()) -> Structure:
    box = Volume(grid, mask).cropped(margin=1)
    rgb = (colour[0], colour[1], colour[2]) if len(colour) == 3 else None
    return Structure(name, Volume(box.grid, box.values.copy()), colour=rgb)


def _binary(layers: Array, path: Path) -> Array:
    """A mask holds zero and one other value, or partial volumes from 0 to 1."""
    values = layers[0]
    low, high = values.min(), values.max()
    if len(layers) == 1 and low >= 0:
        if values.dtype.kind == "f" and high <= 1.001:
            return np.asarray(values >= 0.5)
        mask = values != 0
        if np.count_nonzero(values == high) == np.count_nonzero(mask) or not high:
            return np.asarray(mask)
    raise InputError(
        f"{path.name} is not a mask, as it holds several values: give one mask for each "
        "structure, or a .seg.nrrd that names its segments."
    )


def _read(path: Path) -> tuple[Grid, Array, dict[str, str]]:
    """The grid, the values as [layer, k, j, i], and the header's fields."""
    with _reading(path):
        grid, values, fields = _read_nifti(path) if is_nifti(path) else _read_by_itk(path)
    smallest, largest = VOXEL_SIZES_MM
    is_sized = all(smallest <= s <= largest for s in grid.spacing)
    if not (is_sized and np.isfinite(grid.origin).all() and grid.voxel_mm3 > smallest**3 / 2):
        raise InputError(f"{path.name} has an impossible voxel size or origin: save it in mm.")
    if values.dtype.kind not in "iuf" or not np.isfinite([values.min(), values.max()]).all():
        raise InputError(f"{path.name} holds values that are not finite numbers: replace them.")
    return grid, values.reshape(-1, *grid.shape), fields


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    if not path.is_file():
        raise InputError(f"{path} is not a file: check the path.")
    try:
        yield
    except DAMAGE as error:
        raise InputError(
            f"{path.name} is damaged, or is not a NRRD, NIfTI or MetaImage file: save it again."
        ) from error


def _require_readable(path: Path, dimension: int, count: int) -> None:
    if dimension not in (3, 4):
        raise InputError(f"{path.name} has {dimension} dimensions: give a 3D image.")
    if count > MAX_VALUES:
        raise InputError(f"{path.name} holds over {MAX_VALUES:,} values: crop or resample it.")
    require_room_for(path, count)


def _read_nifti(path: Path) -> tuple[Grid, Array, dict[str, str]]:
    header = read_nifti_header(path)
    dimension = min(len(header.size), 3) + sum(size > 1 for size in header.size[3:])
    _require_readable(path, dimension, math.prod(header.size))
    return header.grid, read_nifti_values(path, header), {}


def _read_by_itk(path: Path) -> tuple[Grid, Array, dict[str, str]]:
    import SimpleITK as sitk

    reader = sitk.ImageFileReader()
    reader.SetFileName(itk_name(path))
    reader.ReadImageInformation()
    size, dimension = reader.GetSize(), reader.GetDimension()
    count = math.prod(size) * reader.GetNumberOfComponents()
    _require_readable(path, dimension, count)
    # ITK never finishes inverting directions that overflow.
    if not count or not (np.abs(reader.GetDirection()) < 1000).all():
        raise RuntimeError("impossible header")
    image = reader.Execute()
    require_whole(path, image)
    axes = (np.reshape(image.GetDirection(), (dimension, -1)) * image.GetSpacing())[:3, :3]
    grid = Grid(tuple(size[2::-1]), np.array(image.GetOrigin()[:3]), axes)
    values = sitk.GetArrayFromImage(image)
    if image.GetNumberOfComponentsPerPixel() > 1:
        values = np.moveaxis(values, -1, 0)
    fields = {key: image.GetMetaData(key) for key in image.GetMetaDataKeys() if key.isascii()}
    return grid, values, fields


def _write(path: Path, volume: Volume, fields: dict[str, str]) -> None:
    import SimpleITK as sitk

    from anatomyrt.geometry.itk import to_image

    image = to_image(volume)
    for key, value in fields.items():
        image.SetMetaData(key, value)
    with atomic_file(path) as scratch:
        try:
            sitk.WriteImage(image, itk_name(scratch), useCompression=True, compressionLevel=1)
            if not is_nifti(path):
                require_whole(scratch, image)
            elif volume.grid.lattice_offset(_read_nifti(scratch)[0]) is None:
                raise InputError(
                    f"{path.name} would lose the tilt of its slices as NIfTI: write a .nrrd."
                )
        except DAMAGE as error:
            raise InputError(
                f"{path.name} could not be written: check its suffix and the free disk space."
            ) from error
