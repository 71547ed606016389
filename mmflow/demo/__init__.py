"""Generators of small corpora with known truth, written in real corpus layouts."""

from pathlib import Path

from pydantic import NonNegativeInt

from mmflow.core.settings import Settings

GENERATORS = {
    "action": "mmflow.demo.action:ActionCorpus",
    "clevr": "mmflow.demo.clevr:ClevrCorpus",
    "faces": "mmflow.demo.faces:FacesCorpus",
    "impacts": "mmflow.demo.impacts:ImpactsCorpus",
    "instruments": "mmflow.demo.instruments:InstrumentsCorpus",
    "shapes": "mmflow.demo.shapes:ShapesCorpus",
    "speech": "mmflow.demo.speech:SpeechCorpus",
}


class Generator(Settings):
    """The base class of corpus generators, whose fields are an entry under `generate`."""

    seed: NonNegativeInt = 0

    def write(self, folder: Path) -> None:
        """Write the corpus into `folder`, which exists and is empty."""
        raise NotImplementedError
