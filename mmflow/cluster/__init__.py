"""Spreading work over Ray. No other package imports Ray, and this one does only when it must."""
