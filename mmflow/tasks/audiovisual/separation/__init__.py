"""Separating sounds by the look of what makes them."""
