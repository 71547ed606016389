"""Putting recordings of one action in step, and a sound track in step with its picture."""
