"""Measuring how well fish are counted in video, against known totals."""
