"""The calls that need the desktop application, but for its widgets: see `gui.widgets`.

The rest of the extension uses only Qt, VTK and MRML. The test host stands in for each call here;
docs/development.md names the Slicer or CTK source file that each was checked against.
"""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import slicer
from slicer.i18n import tr as _

import anatomyrt
from anatomyrt.errors import InputError

Node = Any

REPORT_LIBRARIES = ["jinja2>=3.1", "matplotlib>=3.9"]
OFFLINE_INSTALL = "PythonSlicer -m pip install --no-index --find-links FOLDER jinja2 matplotlib"


def scene() -> Any:
    return slicer.mrmlScene


def after_startup(action: Callable[[], None]) -> None:
    """At once if Slicer is running already, as when a module's folder is dropped on it."""
    if (window := slicer.util.mainWindow()) and window.visible:
        action()
    else:
        slicer.app.connect("startupCompleted()", action)


def process_events() -> None:
    slicer.app.processEvents()


def python_executable() -> str:
    """PythonSlicer, on the desktop."""
    return sys.executable


def sample_folder(name: str) -> Path:
    """In Slicer's cache, where a sample outlasts the session but not this version."""
    return Path(slicer.app.cachePath) / "AnatomyRT" / f"{name} {anatomyrt.__version__}"


def user_folder() -> Path:
    """Where Slicer saves scenes: the user's documents, unless that has been changed."""
    return Path(slicer.app.defaultScenePath)


def documents_folder() -> Path:
    return user_folder() / "AnatomyRT"


def dicom_database() -> Any:
    """None until the DICOM module has opened one. The user can switch to another at any time."""
    database = getattr(slicer, "dicomDatabase", None)
    return database if database and database.isOpen else None


def add_sample(category: str, name: str, picture: str, load: Callable[[], None]) -> None:
    """To the Sample Data module. It is generated, so it has no address."""
    import SampleData

    SampleData.SampleDataLogic.registerCustomSampleDataSource(
        category=category,
        sampleName=name,
        uris=[],
        fileNames=[],
        thumbnailFileName=picture,
        customDownloader=lambda source: load(),
    )


def select_module(name: str) -> None:
    slicer.util.selectModule(name)


def open_module(name: str) -> Any:
    """Select a scripted module, and return its Python widget."""
    select_module(name)
    return slicer.util.getModuleWidget(name)


def open_segment_editor(segmentation: Node, volume: Node, segment_id: str) -> None:
    editor = open_module("SegmentEditor").editor
    editor.setSegmentationNode(segmentation)
    editor.setSourceVolumeNode(volume)
    editor.setCurrentSegmentID(segment_id)


def ensure_report_libraries() -> None:
    """Have Slicer offer to install what reports need, if it is missing."""
    from slicer.packaging import pip_ensure

    try:
        pip_ensure(REPORT_LIBRARIES, requester="AnatomyRT")
    except (RuntimeError, subprocess.CalledProcessError) as error:
        raise InputError(
            _(
                "Reports need jinja2 and matplotlib, which were not installed: try again online, "
                "or copy their wheels into a folder and run “{command}”."
            ).format(command=OFFLINE_INSTALL)
        ) from error
