"""Statistics, plots and output functions that several notebooks share."""

MODE_VARIABLE = "FISHLIB_NOTEBOOK_MODE"  # read by `saving`, which describes its values
