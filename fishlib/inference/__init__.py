"""Using trained models on photos."""
