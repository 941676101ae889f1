"""Synthetic top-down images and videos of fry, with exact boxes."""
