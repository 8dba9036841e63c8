"""Coronal and sagittal slices and the 3D view above; the axial slice and a plot below."""

from anatomyrt.slicer_support.layouts import (
    ViewLayout,
    column,
    plot_view,
    row,
    slice_view,
    three_d_view,
)

LAYOUT = ViewLayout(
    7610,
    column(
        row(slice_view("Green", "Coronal"), slice_view("Yellow", "Sagittal"), three_d_view()),
        row(slice_view("Red", "Axial"), plot_view()),
    ),
)
