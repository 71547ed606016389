"""Classification. Subclass `Classifier` for a network of your own."""

from mmflow.tasks.classify.classifier import Classifier

__all__ = ["Classifier"]
