"""The commands behind the DVC stages."""
