"""Drawing an example's features."""

import math
from typing import Any

import numpy as np

from mmflow.data.shards import Dataset, evenly_spaced


def pixel_column(data: Dataset) -> str | None:
    features = data.manifest["features"]
    return next((name for name, block in features.items() if block["kind"] == "pixels"), None)


def as_picture(pixels: np.ndarray, size: int) -> np.ndarray:
    """Stored pixels as (size, frames * size, 3): a video's frames side by side."""
    return np.concatenate(pixels.reshape(-1, size, size, 3), axis=1)


def draw_example(panel: Any, data: Dataset, row: int) -> None:
    """Draws the first modality that has a natural picture, or else leaves the panel blank."""
    features = data.manifest["features"]
    if data.asks:
        if (place := data.rows_in("images")[row]) >= 0:
            return draw_example(panel, data.sides["images"], place)
        panel.axis("off")
    elif "picture" in data.table.column_names:
        pixels = data.arrays("picture")[row]
        panel.imshow(pixels.reshape(len(pixels), -1, 3))
        panel.set(xticks=[], yticks=[])
    elif column := pixel_column(data):
        panel.imshow(as_picture(data.arrays(column)[row], features[column]["size"]))
        panel.set(xticks=[], yticks=[])
    elif "frame_shape" in data.table.column_names:
        frames = data.arrays("thumbnails" if "name" in features["video"] else "video")[row]
        shown = frames[evenly_spaced(len(frames), 8)]
        panel.imshow(as_picture(shown, math.isqrt(shown.shape[1] // 3)))
        panel.set(xticks=[], yticks=[])
    elif "audio" in features:
        audio = data.arrays("audio")[row].astype(float)
        if features["audio"]["kind"] == "mfcc":  # or the first coefficient would outshine the rest
            audio -= audio.mean(axis=0)
        _draw_audio(panel, audio, data.table["seconds"][row].as_py())
    elif column := next((name for name in features if name != "text"), None):
        panel.plot(data.arrays(column)[row], linewidth=0.8)
        panel.set(xlabel="step" if column == "series" else "feature", ylabel="value")
    else:
        panel.axis("off")


def _draw_audio(panel: Any, audio: np.ndarray, seconds: float) -> None:
    if audio.ndim == 1:
        panel.plot(np.linspace(0, seconds, len(audio)), audio, linewidth=0.4)
        panel.set(xlabel="seconds", ylabel="amplitude")
    else:
        extent = (0, seconds, 0, audio.shape[1])
        panel.imshow(audio.T, origin="lower", aspect="auto", cmap="magma", extent=extent)
        panel.set(xlabel="seconds", ylabel="band")
