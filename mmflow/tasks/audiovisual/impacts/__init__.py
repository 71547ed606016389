"""Predicting the sound of impacts from silent video."""
