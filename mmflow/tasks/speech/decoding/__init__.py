"""Beam search over CTC outputs, with a lexicon and an n-gram model."""
