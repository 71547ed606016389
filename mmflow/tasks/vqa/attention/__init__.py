"""Models that attend to the regions of an image."""
