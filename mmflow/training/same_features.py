"""Whether a dataset has the features that a model was trained on."""

from pathlib import Path

from mmflow.core.errors import MmflowError
from mmflow.data.features.text import tokenize
from mmflow.data.shards import Dataset
from mmflow.training.model import Features

# Feature settings that can differ between a model and the data that it is given.
_FREE_FEATURE_KEYS = ("max_seconds", "precision")


def check_features(model: Path, expected: Features, data: Dataset) -> None:
    """Refuse a dataset whose features are not those that the model was trained on."""
    found = dict(data.features)
    if "word_breaks" in expected.get("text", ()) and "text" in found and _word_breaks_agree(data):
        found["text"] = {**found["text"], "word_breaks": expected["text"]["word_breaks"]}
    if place := differing_feature(expected, found):
        name, key = place
        raise MmflowError(
            f"{model} was trained with features.{name}.{key} = {expected[name][key]!r}, and the "
            f"dataset has {found.get(name, {}).get(key)!r}. Give the dataset the model's features."
        )


def differing_feature(expected: Features, found: Features) -> tuple[str, str] | None:
    """An input's name and a key in which `found` is not as expected, if there is one."""
    for name, settings in expected.items():
        settings_found = found.get(name, {})
        for key, value in settings.items():
            # Shards from before format 3 do not say which revision made them.
            if key in _FREE_FEATURE_KEYS or (
                settings_found and key == "revision" and key not in settings_found
            ):
                continue
            if settings_found.get(key) != value:
                return name, key
    return None


def _word_breaks_agree(data: Dataset) -> bool:
    """Whether both rules find the same words in all of its texts, as they do in English."""
    texts = (text for text in data.values("text") if text and not text.isascii())
    return all(tokenize(text, "simple") == tokenize(text, "unicode") for text in texts)
