"""Test speakers' faces, beside those that are drawn for them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from mmflow.core.figures import new_figure
from mmflow.data.shards import Dataset, Rows, evenly_spaced
from mmflow.evaluation.splits import Fold
from mmflow.tasks.audiovisual.faces.face_network import FaceNetwork, portrait
from mmflow.training.model import Prediction
from mmflow.training.presentation import Illustrator, Recording

_SHOWN, _PLAYED, _SECONDS = 10, 3, 6


class FaceFigures(Illustrator):
    """Real and drawn faces, with a few of the voices."""

    def figures(
        self, model: Any, data: Dataset, fold: Fold, rows: Rows, predictions: list[Prediction]
    ) -> Iterator[tuple[str, Any]]:
        if model.instant:
            return
        chosen = evenly_spaced(len(fold.test), _SHOWN)  # the first fold's come first
        features = torch.tensor([predictions[at]["features"] for at in chosen])
        drawn = getattr(model, "face_network", model).draw(features).detach().round().byte().numpy()
        from_faces = isinstance(model, FaceNetwork)
        source = "that face" if from_faces else "their voice: an average face, of nobody"
        strips = {
            "test speakers": [portrait(data, row) for row in rows[chosen]],
            f"drawn from {source}": list(drawn),
        }
        figure, panels = new_figure(rows=2, height=1.15)
        for panel, (title, faces) in zip(panels, strips.items(), strict=True):
            panel.imshow(np.hstack(faces))
            panel.set(title=title, xticks=[], yticks=[])
        yield "faces", figure
        for number, row in enumerate([] if from_faces else rows[chosen[:_PLAYED]], start=1):
            sound = data.arrays("audio")[row][: _SECONDS * model.rate]
            yield f"voice_{number}_from_the_left", Recording(sound, model.rate)
