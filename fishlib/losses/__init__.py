"""Box, detection and multi-task losses."""
