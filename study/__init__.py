"""The study behind fishlib: data sets, experiments, measurements and reports. Not in the wheel."""
