"""What a module wants the views to show.

Slicer's layout and views belong to whichever module is open, so nothing changes them from the
background or the console: what was asked for is shown when the module is next entered.
"""

from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.typing import ArrayLike
from slicer.i18n import tr as _

from anatomyrt.slicer_support import view_guard
from anatomyrt.slicer_support.layouts import ViewLayout
from anatomyrt.slicer_support.logic.settings import Stored
from anatomyrt.slicer_support.logic.stage import Stage
from anatomyrt.slicer_support.scene import views

SLICES, CAMERA = "view.slices", "view.camera"


class Screen(Protocol):
    """The header of an open panel."""

    def redraw(self) -> None: ...
    def aim(self) -> None: ...


class View(Stage[None]):
    key, title = "view", _("View")
    layout: ViewLayout
    screens: ClassVar[dict[str, Screen]] = {}
    """By module, while it is open. Any of its Logic objects reaches the panel through this."""
    pending = Stored[list[str]](list[str], "view.pending")
    """Of SLICES and CAMERA, those that the views have yet to follow."""

    def has_content(self) -> bool:
        raise NotImplementedError

    def draw(self) -> None:
        """Put the images, contours and plots of the chosen mode into the views."""
        raise NotImplementedError

    def default_field(self) -> tuple[ArrayLike, float] | None:
        """For `centre_slices`, in a scene that does not record where the slices last were."""
        raise NotImplementedError

    @property
    def is_open(self) -> bool:
        return self.state.module_name in self.screens

    def redraw(self) -> None:
        if self.is_open and self.has_content():
            self.screens[self.state.module_name].redraw()
        view_guard.update(self.state.module_name)

    def centre_slices(self, point_lps: ArrayLike, field_mm: float) -> None:
        self._request(SLICES, point_lps, field_mm)

    def look_at(self, point_lps: ArrayLike, size_mm: float, from_lps: ArrayLike) -> None:
        self._request(CAMERA, point_lps, size_mm, from_lps)

    def add_pending(self, *keys: str) -> None:
        self.pending = sorted({*(self.pending or ()), *keys})

    def apply_pending(self) -> None:
        pending = self.pending or []
        if SLICES in pending and (field := self.state[SLICES] or self.default_field()):
            point, field_mm = field
            views.centre_slices(point, field_mm, list(self.layout.slice_labels))
        if CAMERA in pending and self.state[CAMERA]:
            views.look_at(*self.state[CAMERA])
        del self.pending

    def _request(self, key: str, *arguments: Any) -> None:
        self.state[key] = [np.asarray(each).tolist() for each in arguments]
        self.add_pending(key)
        if self.is_open:
            self.screens[self.state.module_name].aim()
