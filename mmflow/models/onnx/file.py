"""Writing an ONNX file, which is kept only if it gives what the model gives."""

import io
import json
import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mmflow.core.errors import MmflowError
from mmflow.core.files import replacing
from mmflow.models.onnx.inputs import GraphInput

FORMAT = 2  # the first took a speech model's features
_TRACED_LENGTH, _CHECKED_LENGTHS = 23, (11, 62)
_TOLERANCE = 0.02  # of the largest output
_MOST_BYTES = 2**31 - 2**24  # Protocol Buffers' limit, less some room for the graph


class Graph(nn.Module):
    """A model for one raw example. A subclass adds its inputs, and defines `outputs`.

    Attributes:
        inputs: By the name that the model knows each under.
    """

    output_name: str
    output_axis: str | None = None  # the name of the output's second axis, if that is open

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model: Any = model.cpu()
        self.inputs: dict[str, GraphInput] = {}
        self._submodules = nn.ModuleList()

    def add_input(self, name: str, given: GraphInput) -> None:
        """Add an input, unless another part of the model has added the same."""
        if name not in self.inputs:
            self.inputs[name] = given
            self._submodules.append(given)
        elif (
            self.inputs[name].about != given.about or self.inputs[name].open_axis != given.open_axis
        ):
            raise MmflowError(f"Two members read {name} in different ways. Export each by itself.")

    def forward(self, values: list[Tensor]) -> Tensor:
        pairs = zip(self.inputs.items(), values, strict=True)
        return self.outputs({name: given(value) for (name, given), value in pairs})

    def outputs(self, features: dict[str, Tensor]) -> Tensor:
        """Return the file's output, given each input's features."""
        raise NotImplementedError


def write_onnx(graph: Graph, about: Mapping[str, Any], file: Path) -> None:
    """Export a model. Each value of `about` goes into the file's metadata, as JSON."""
    try:
        import onnxruntime
        import onnxscript  # noqa: F401
    except ImportError:
        raise MmflowError("Exporting needs further packages. Install mmflow[onnx].") from None
    if file.exists() and not _is_our_export(file):
        raise MmflowError(f"{file} is already there, and is no model from mmflow. Name another.")
    if sum(parameter.nbytes for parameter in graph.parameters()) > _MOST_BYTES:
        raise MmflowError(
            "An ONNX file holds under 2 GB, and this model is larger. Use a smaller one."
        )
    names = ["waveform" if name == "audio" and _is_sound(graph) else name for name in graph.inputs]
    exported = _export(graph.eval(), names)
    inputs = {name: each.about for name, each in zip(names, graph.inputs.values(), strict=True)}
    for key, value in {**about, "inputs": inputs, "mmflow_format": FORMAT}.items():
        exported.model.metadata_props[key] = json.dumps(value, ensure_ascii=False)
    for node in exported.model.graph.all_nodes():  # whose stack traces name this machine's folders
        node.metadata_props.clear()
    content = exported.model_proto.SerializeToString()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # it would print what it also raises
    try:
        _check(onnxruntime.InferenceSession(content, options), graph, names)
    except Exception as error:  # onnxruntime's have no common base
        raise _cannot_export(error) from None
    with replacing(file) as scratch:
        scratch.write_bytes(content)


def _is_sound(graph: Graph) -> bool:
    return graph.inputs["audio"].open_axis == "samples"


def _examples(graph: Graph, length: int) -> list[Tensor]:
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        return [each.example(length) for each in graph.inputs.values()]


def _export(graph: Graph, names: list[str]) -> Any:
    axes = [each.open_axis for each in graph.inputs.values()]
    shapes = [{1: torch.export.Dim.DYNAMIC} if axis else None for axis in axes]
    try:
        with _quietly(), torch.no_grad():
            exported: Any = torch.onnx.export(
                graph,
                (_examples(graph, _TRACED_LENGTH),),
                input_names=names,
                output_names=[graph.output_name],
                dynamic_shapes=(shapes,),
                verbose=False,
                optimize=False,  # it would take an added 1e-10 for nothing, and drop it
            )
    except torch.onnx.OnnxExporterError as error:
        raise _cannot_export(error.__cause__ or error) from None
    values = [*exported.model.graph.inputs, *exported.model.graph.outputs]
    for value, axis in zip(values, [*axes, graph.output_axis], strict=True):
        if axis:
            value.shape = type(value.shape)([value.shape[0], axis, *value.shape[2:]])
    return exported


def _check(session: Any, graph: Graph, names: list[str]) -> None:
    """A model's code can branch on an input's length, and the file holds only one branch."""
    for length in _CHECKED_LENGTHS:
        values = _examples(graph, length)
        (found,) = session.run(None, dict(zip(names, (v.numpy() for v in values), strict=True)))
        with torch.no_grad():
            expected = graph(values).numpy()
        limit = _TOLERANCE * max(np.abs(expected).max(), 1e-3)
        if found.shape != expected.shape or not np.abs(found - expected).max() <= limit:
            raise ValueError("the file gives other outputs than the model")


def _cannot_export(cause: BaseException) -> MmflowError:
    reason = (str(cause).strip() or type(cause).__name__).splitlines()[0]
    return MmflowError(
        f"This model cannot be exported: {reason.rstrip('.')}. Its `forward` must use only torch's "
        "operations, and no branch that depends on the input."
    )


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter logs its own steps, and prints whole graphs when it fails."""
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(logging.NOTSET)


def _is_our_export(file: Path) -> bool:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        stored = onnx.load(file, "protobuf", load_external_data=False)
    except DecodeError:
        return False
    keys = {entry.key for entry in stored.metadata_props}
    return "mmflow_format" in keys or keys >= {"units", "features", "period"}
