"""Speech recognition. Subclass `Ctc` for a model of your own."""

from mmflow.encoders.sequences import frame_mask
from mmflow.tasks.speech.ctc import Ctc

__all__ = ["Ctc", "frame_mask"]
