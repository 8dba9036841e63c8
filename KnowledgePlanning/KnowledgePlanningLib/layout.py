"""Two doses side by side, over their difference and the DVHs."""

from anatomyrt.slicer_support.layouts import ViewLayout, column, plot_view, row, slice_view

LEFT, RIGHT, LOWER = SLICES = "PatientAxial", "ComparedAxial", "Difference"

LAYOUT = ViewLayout(
    7620,
    column(
        row(slice_view(LEFT, "Axial"), slice_view(RIGHT, "Axial")),
        row(slice_view(LOWER, "Axial"), plot_view(1)),
    ),
)
