"""What the solver minimises, to compare it with other optimisers."""

import numpy as np


def total_penalty(terms, dose):
    """The sum of the terms, and its gradient at every point."""
    total, gradient = 0.0, np.zeros_like(dose)
    for term in terms:
        value, slopes = term.penalty(dose)
        if value:
            total += value
            gradient[term.region.places] += slopes
    return total, gradient
