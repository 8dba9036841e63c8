"""Optimising fluences, segments and arcs against weighted objectives."""
