"""Reading, rendering and augmenting labelled images."""
