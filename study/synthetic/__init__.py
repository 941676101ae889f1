"""Seeded renderers of synthetic images with exact labels.

The order of the random draws is part of each renderer's output. A change to it alters the
synthetic datasets, and so requires a new data version in `fishlib.versions`.
"""
