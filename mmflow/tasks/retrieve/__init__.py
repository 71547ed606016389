"""Retrieval: finding one input of an example by another, with no labels."""
