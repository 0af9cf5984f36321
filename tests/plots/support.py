"""The data that the plots' tests draw, and readers of what was drawn."""

import mathlib as ml

X = ml.datasets.load("hald")
Y = X.pop("y")


def get_lines_by_label(ax):
    """Return each line's coordinates, of shape (2, point_count), by its label."""
    return {line.get_label(): line.get_xydata().T for line in ax.lines}


def get_row_labels(ax):
    return [label.get_text() for label in ax.get_yticklabels()]
