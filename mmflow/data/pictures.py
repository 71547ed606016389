"""Drawing an example's features."""

import math
from typing import Any

import numpy as np

from mmflow.data.features import AUDIO_FRAMES, VIDEO_FRAMES, modality_of
from mmflow.data.shards import Dataset, evenly_spaced

# Kinds of feature or modalities, with the most telling pictures first.
_DRAWN = ("picture", "grid", "objects", "pixels", *VIDEO_FRAMES, "waveform", *AUDIO_FRAMES)
_DRAWN += ("series", "array", "backbone", "numbers")


def drawn_input(data: Dataset, kinds: tuple[str, ...] = _DRAWN) -> str | None:
    """Return the name of the input whose kind or modality comes first in `kinds`, or None."""
    for kind in kinds:
        for name, settings in data.features.items():
            if kind in (settings["kind"], modality_of(name, settings)):
                return name
    return None


def as_picture(pixels: np.ndarray, size: int) -> np.ndarray:
    """Reshape stored pixels to (size, frames * size, 3), with a video's frames side by side."""
    return np.concatenate(pixels.reshape(-1, size, size, 3), axis=1)


def draw_example(panel: Any, data: Dataset, row: int) -> None:
    """Draw the input that `drawn_input` picks for one row, or else leave the panel blank.

    Args:
        panel: The Matplotlib axes to draw on.
        data: The dataset. Its features may be in a side table.
        row: The row's index in `data`.
    """
    if side := data.features_side:
        data, row = data.sides[side], data.rows_in(side)[row]
    name = drawn_input(data) if row >= 0 else None
    if not name or data.lacks(name)[row]:
        panel.axis("off")
        return
    view, settings = data.input(name), data.features[name]
    modality, columns = modality_of(name, settings), view.table.column_names
    if f"{modality}_shape" in columns:
        _draw_vectors(panel, data.vectors(name, np.array([row]))[0])
    elif (picture := _picture(view, row, modality, settings)) is not None:
        panel.imshow(picture)
        panel.set(xticks=[], yticks=[])
    elif modality == "audio":
        audio = view.arrays("audio")[row].astype(float)
        if settings["kind"] == "mfcc":  # or the first coefficient would outshine the rest
            audio -= audio.mean(axis=0)
        _draw_audio(panel, audio, view.table["seconds"][row].as_py())
    elif modality in columns:
        panel.plot(view.arrays(modality)[row], linewidth=0.8)
        panel.set(xlabel="step" if modality == "series" else "feature", ylabel="value")
    else:
        panel.axis("off")


def _picture(view: Dataset, row: int, modality: str, settings: Any) -> np.ndarray | None:
    if "picture" in view.table.column_names:
        pixels = view.arrays("picture")[row]
        return pixels.reshape(len(pixels), -1, 3)
    if settings["kind"] == "pixels":
        return as_picture(view.arrays(modality)[row], settings["size"])
    if settings["kind"] in VIDEO_FRAMES:
        frames = view.arrays("thumbnails" if "name" in settings else "video")[row]
        shown = frames[evenly_spaced(len(frames), 8)]
        return as_picture(shown, math.isqrt(shown.shape[1] // 3))
    return None


def _draw_vectors(panel: Any, values: Any) -> None:
    if values.ndim == 1:
        panel.plot(values, ".-", linewidth=0.8, markersize=3)
        panel.set(xlabel="feature", ylabel="value")
    else:
        panel.imshow(values.T, origin="lower", aspect="auto", interpolation="nearest")
        panel.set(xlabel="frame", ylabel="feature")


def _draw_audio(panel: Any, audio: np.ndarray, seconds: float) -> None:
    if audio.ndim == 1:
        panel.plot(np.linspace(0, seconds, len(audio)), audio, linewidth=0.4)
        panel.set(xlabel="seconds", ylabel="amplitude")
    else:
        extent = (0, seconds, 0, audio.shape[1])
        panel.imshow(audio.T, origin="lower", aspect="auto", cmap="magma", extent=extent)
        panel.set(xlabel="seconds", ylabel="band")
