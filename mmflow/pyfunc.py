"""What `mlflow.pyfunc.load_model(MODEL_DIR)` finds through the folder's MLmodel file."""

from collections.abc import Mapping
from typing import Any

from mmflow.predictor import Predictor

_ARGUMENTS = ("reference", "out", "transcript", "pixel", "sources", "synthesis")


class _Model:
    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor

    def predict(self, model_input: Any, params: Any = None) -> list[dict[str, Any]]:
        """Takes paths, mappings, or a table with a column for each modality or just `file`."""
        if hasattr(model_input, "columns"):
            model_input = (
                model_input.astype(object).where(model_input.notna(), None).to_dict("records")
            )
        rows = model_input if isinstance(model_input, list | tuple) else [model_input]
        return [self._one(row if isinstance(row, Mapping) else {"file": row}) for row in rows]

    def _one(self, row: Mapping[str, Any]) -> dict[str, Any]:
        given = {name: value for name, value in row.items() if value is not None}
        arguments = {name: given.pop(name) for name in _ARGUMENTS if name in given}
        if "file" in given:
            return self.predictor.predict(
                given["file"], question=given.get("question"), **arguments
            )
        return self.predictor.predict(given, **arguments)


def _load_pyfunc(path: str) -> _Model:
    return _Model(Predictor(path))
