"""A CTC model as an ONNX file."""

import json
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import nn

from mmflow.core.errors import MmflowError
from mmflow.core.files import replacing
from mmflow.tasks.speech.ctc import Ctc


class _OneUtterance(nn.Module):
    def __init__(self, model: Ctc) -> None:
        super().__init__()
        self.model = model

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return self.model.traceable(features).log_softmax(dim=-1)


def export_onnx(model: Any, audio: dict[str, Any], file: Path) -> None:
    """Its input is one utterance's features, as the shards hold them."""
    if not isinstance(model, Ctc):
        raise MmflowError("Only speech models with an output for each frame can be exported.")
    try:
        import onnx
    except ImportError:
        raise MmflowError("Exporting needs the onnx package. Install mmflow[onnx].") from None
    if file.exists() and not _is_our_export(file):
        raise MmflowError(f"{file} is already there, and is no model from mmflow. Name another.")
    example = torch.randn((1, 16_000) if audio["kind"] == "waveform" else (1, 101, model.bands))
    names: Any = {"input_names": ["features"], "output_names": ["log_probs"]}
    axes = {"features": {1: "frames"}, "log_probs": {1: "outputs"}}
    with replacing(file) as scratch, warnings.catch_warnings(action="ignore"):
        # Traced, because torch.export fixes an LSTM's length.
        wrapped = _OneUtterance(model.cpu()).eval()
        torch.onnx.export(
            wrapped, (example,), str(scratch), dynamo=False, dynamic_axes=axes, **names
        )
        exported = onnx.load(scratch, "protobuf")
        about = {
            "units": ["", *model.units.symbols],
            "features": audio,
            "period": model.period(audio),
        }
        onnx.helper.set_model_props(
            exported, {key: json.dumps(value) for key, value in about.items()}
        )
        onnx.save(exported, scratch, "protobuf")


def _is_our_export(file: Path) -> bool:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        stored = onnx.load(file, "protobuf", load_external_data=False)
    except DecodeError:
        return False
    return {entry.key for entry in stored.metadata_props} >= {"units", "features", "period"}
