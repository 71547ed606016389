"""Classification of examples or of their words, in any modality."""
