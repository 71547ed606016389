"""A CTC model as an ONNX file that takes a waveform."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from mmflow.core.console import console
from mmflow.core.errors import MmflowError
from mmflow.data.features import Feature, dump_features
from mmflow.models.onnx.file import Graph, write_onnx
from mmflow.models.onnx.inputs import (
    batch_for_encoder,
    input_for_encoder,
    raw_input,
    stored,
    whole_length,
)
from mmflow.tasks.speech.ctc import Ctc
from mmflow.tasks.speech.text import SPACE, Units
from mmflow.training.collator import Batch


class _SpeechGraph(Graph):
    output_name, output_axis = "log_probs", "outputs"

    def __init__(self, model: Ctc, features: Mapping[str, Feature]) -> None:
        super().__init__(model)
        inputs = model.speech_inputs
        if inputs.has_frames:
            feature = inputs.front_end or features["audio"]
            self.add_input(
                "audio", raw_input(feature) or stored(model.facts["bands"], feature, True)
            )
        for encoded in inputs.encoded:
            self.add_input(encoded.name, input_for_encoder(encoded, features[encoded.name]))

    def outputs(self, features: dict[str, Tensor]) -> Tensor:
        inputs, batch = self.model.speech_inputs, Batch()
        if inputs.has_frames:
            batch["features"], batch["lengths"] = features["audio"], whole_length(features["audio"])
        for encoded in inputs.encoded:
            batch |= batch_for_encoder(encoded, features[encoded.name], self.model.facts)
            batch.setdefault("lengths", batch[f"{encoded.name} lengths"])
        return self.model.lone_logits(batch).log_softmax(dim=-1)


def export_onnx(model: Any, features: Mapping[str, Feature], file: Path) -> None:
    """Write a CTC model, given the feature of each of its inputs."""
    if not isinstance(model, Ctc):
        raise MmflowError("Only speech models with an output for each frame can be exported.")
    settings, graph = dump_features(features), _SpeechGraph(model, features)
    about = {
        "units": ["", *model.units.symbols],
        "texts": ["", *(_as_written(symbol, model.units) for symbol in model.units.symbols)],
        "sample_rate": settings.get("audio", {}).get("sample_rate"),
        "period": model.period(settings),
    }
    write_onnx(graph, about, file)
    if model.config.decoder or model.units.kind == "phone":
        console.print(
            f"{file} holds the network alone. Its best path can differ from what `mmflow predict` "
            "gives, which also uses this model's lexicon or language model."
        )


def _as_written(symbol: str, units: Units) -> str:
    """So that the texts of a path's units, end to end, are its transcript."""
    if units.kind == "phone":
        return "" if symbol == SPACE else symbol + SPACE
    return units.cased(symbol + SPACE * (units.kind == "word"))
