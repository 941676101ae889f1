"""Library functions that explain a model: Grad-CAM and complexity."""
