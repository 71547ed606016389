"""What `mmflow predict` makes of a voice."""

import torch
from PIL import Image

from mmflow.core.errors import MmflowError
from mmflow.core.files import replacing
from mmflow.data.audio import stream_audio
from mmflow.data.example import Example
from mmflow.tasks.audiovisual.faces.speech2face import Speech2Face
from mmflow.tasks.audiovisual.faces.task import CAVEAT
from mmflow.training.model import Prediction
from mmflow.training.presentation import Presenter


class FacePresenter(Presenter):
    """Gives the face features of a voice, or draws that face."""

    takes = ("audio",)
    streams = True

    @torch.no_grad()
    def read(self, example: Example) -> Prediction:
        """Traits are for scoring a model, and are not guessed about a person."""
        if not isinstance(model := self.model, Speech2Face):
            raise MmflowError("This model hears no voice. Use a `speech2face` model.")
        features = model.listen([stream_audio(example.media["audio"], model.rate)])[0]
        if not self.out:
            return {"features": features.double().round(decimals=3).tolist(), "note": CAVEAT}
        pixels = model.face_network.draw(features[None])[0].round().byte().cpu().numpy()
        with replacing(file := self.file_for(example, ".face.png")) as scratch:
            Image.fromarray(pixels).save(scratch, "PNG")
        return {"face": str(file), "note": CAVEAT}
