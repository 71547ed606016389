"""What `mlflow.pyfunc.load_model(MODEL_DIR)` finds through the folder's MLmodel file."""

from collections.abc import Mapping
from typing import Any

from mmflow.predictor import Predictor


class _Model:
    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor

    def predict(self, model_input: Any, params: Any = None) -> list[dict[str, Any]]:
        """Takes paths, mappings, or a table with a column for each input or just `file`."""
        if hasattr(model_input, "columns"):
            model_input = (
                model_input.astype(object).where(model_input.notna(), None).to_dict("records")
            )
        rows = model_input if isinstance(model_input, list | tuple) else [model_input]
        return [self._one(row if isinstance(row, Mapping) else {"file": row}) for row in rows]

    def _one(self, row: Mapping[str, Any]) -> dict[str, Any]:
        given = dict(row)
        # An input can have the name of an option, and then comes before it.
        names = "reference", "out", *self.predictor.options()
        options = (name for name in names if name not in self.predictor.features)
        arguments = {name: given.pop(name, None) for name in options}
        return self.predictor.predict(given.get("file") or given, **arguments)


def _load_pyfunc(path: str) -> _Model:
    return _Model(Predictor(path))
