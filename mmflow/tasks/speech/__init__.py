"""Speech recognition. Subclass `Ctc` for a model of your own."""

from mmflow.tasks.speech.ctc import Ctc
from mmflow.tasks.speech.listener import frame_mask

__all__ = ["Ctc", "frame_mask"]
