"""A pretrained object detector from the transformers library."""

import numpy as np
import torch
from PIL import Image

from mmflow.core.devices import pick_device, runs_in_bfloat16
from mmflow.core.hub import from_hub


class HubDetector:
    """A frozen object detector of the DETR family, loaded from the hub or from a folder."""

    def __init__(self, source: str, revision: str | None, precision: str) -> None:
        self._in_bfloat16 = runs_in_bfloat16(precision)
        self._processor = from_hub("AutoImageProcessor", source, revision)
        model = from_hub("AutoModelForObjectDetection", source, revision)
        self._model = model.eval().to(pick_device(), memory_format=torch.channels_last)

    @torch.inference_mode()
    def detect(self, image: Image.Image, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Detect up to `count` objects, the most confident first.

        Returns:
            Their last hidden states, as float16 of shape (objects, values), and their boxes, of
            shape (objects, 4). A box is left, top, right and bottom, as fractions of the image.
        """
        device = self._model.device
        inputs = self._processor(image, return_tensors="pt").to(device)
        with torch.autocast(device.type, torch.bfloat16, enabled=self._in_bfloat16):
            outputs = self._model(**inputs)
        logits, classes = outputs.logits[0].float(), self._model.config.num_labels
        # DETR has a last class for "no object". Its successors score each class on its own.
        scores = logits.softmax(1)[:, :classes] if logits.shape[1] > classes else logits
        top = scores.amax(1).argsort(descending=True)[:count]
        centres, sizes = outputs.pred_boxes[0, top].float().split(2, dim=1)
        boxes = torch.cat([centres - sizes / 2, centres + sizes / 2], 1).clamp(0, 1)
        states = outputs.last_hidden_state[0, -len(logits) :][top]
        return states.half().cpu().numpy(), boxes.cpu().numpy()
