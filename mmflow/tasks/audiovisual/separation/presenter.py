"""What `mmflow predict` makes of a duet. It reads the file twice: to locate, then to separate."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pydantic
import soundfile
import torch
from PIL import Image
from pydantic import NonNegativeInt

from mmflow.core.errors import MmflowError
from mmflow.core.files import replacing
from mmflow.data.audio import stream_audio
from mmflow.data.example import BadMedia, Example
from mmflow.data.video import Frame, all_frames, sound_start
from mmflow.data.windows import Window, overlapping
from mmflow.tasks.audiovisual.separation.locating import lit, looks_of, overlaps, pick_sources
from mmflow.tasks.audiovisual.separation.sound_of_pixels import SoundOfPixels
from mmflow.training.model import Prediction
from mmflow.training.presentation import Presenter

_STEPS, _MARGIN = 256, 32  # of the spectrogram, in a window


class SeparationPresenter(Presenter):
    """Finds where a video's sounds come from, and can write each as a file."""

    streams = True

    class Options(Presenter.Options):
        sources: int = pydantic.Field(
            default=2, ge=1, le=16, description="How many sounds to separate: 2."
        )
        pixel: tuple[NonNegativeInt, NonNegativeInt] | None = pydantic.Field(
            None, description="A place to listen to, as X,Y."
        )

        @pydantic.field_validator("pixel", mode="before")
        @classmethod
        def _from_text(cls, pixel: Any) -> Any:
            return pixel.split(",") if isinstance(pixel, str) else pixel

    def read(self, example: Example) -> Prediction:
        if not isinstance(self.model, SoundOfPixels):
            raise MmflowError("This baseline sees no picture. Use a `sound_of_pixels` model.")
        picture = next(self._windows(example))[1].image()
        pixel, size = self.options.pixel, np.array(picture.size)
        if pixel and (pixel >= size).any():
            raise BadMedia(f"has {size[0]} by {size[1]} pixels. Choose a --pixel within that")
        products: Any = 0
        for window, _, looks in self._windows(example):
            products += overlaps(self.model, looks, window.values)
        rows, columns = looks.shape[:2]
        box = np.reshape(self.features["video"].crop or (0, 0, 1, 1), (2, 2)) * size
        places = np.indices((rows, columns))[::-1].reshape(2, -1).T  # x and y, a cell a row
        places = (box[0] + (places + 0.5) / (columns, rows) * (box[1] - box[0])).astype(int)
        cells = sorted(
            pick_sources(products, self.options.sources), key=lambda at: tuple(places[at])
        )
        energies = products.diagonal()
        found: Prediction = {
            "loudest_pixel": places[energies.argmax()].tolist(),
            "sources": [{"pixel": places[cell].tolist()} for cell in cells],
        }
        if not self.out:
            return found
        # A source is shown by all that lies nearer to it than to another, as if that were a solo.
        nearest = np.linalg.norm(places[:, None] - places[cells], axis=2).argmin(axis=1)
        regions = {
            self.file_for(example, f".source{n + 1}.wav"): np.append(
                np.flatnonzero(nearest == n), c
            )
            for n, c in enumerate(cells)
        }
        for source, file in zip(found["sources"], regions, strict=True):
            source["audio"] = str(file)
        if pixel:
            found["pixel_audio"] = str(file := self.file_for(example, ".pixel.wav"))
            regions[file] = np.linalg.norm(places - pixel, axis=1).argmin(keepdims=True)
        self._separate(example, regions)
        found["map"] = str(file := self.file_for(example, ".map.png"))
        with replacing(file) as scratch:
            seen = np.asarray(picture.crop(tuple(box.ravel())))
            Image.fromarray(lit(seen, energies.reshape(rows, columns))).save(scratch, "PNG")
        return found

    def _separate(self, example: Example, regions: dict[Path, np.ndarray]) -> None:
        with ExitStack() as stack:
            tracks = []
            for file in regions:
                scratch = bytes(stack.enter_context(replacing(file)))
                track = soundfile.SoundFile(scratch, "w", self.model.rate, 1, "FLOAT", format="WAV")
                tracks.append(stack.enter_context(track))
            for window, _, looks in self._windows(example):
                cells = looks.flatten(end_dim=1)
                pooled = torch.stack([cells[region].amax(dim=0) for region in regions.values()])
                sounds = self.model.sounds_of(pooled, window.values)
                for track, sound in zip(tracks, sounds, strict=True):
                    track.write(sound[window.kept])

    def _windows(self, example: Example) -> Iterator[tuple[Window, Frame, torch.Tensor]]:
        """Each window of sound, a frame within it, and its cells' looks."""
        model, feature, (sound, video) = self.model, self.features["video"], example.media.values()
        frames = all_frames(video, math.inf, feature.folder_fps)
        if not (shown := next(frames, None)):
            raise BadMedia("has no frames that can be decoded")
        size, hop = np.array(shown.image().size), model.spectra.hop
        shape = tuple(size * feature.size // size.min())  # a duet is wider than a square
        delay, count = sound_start(video) if sound == video else 0, model.config.frames
        for window in overlapping(stream_audio(sound, model.rate), _STEPS * hop, _MARGIN * hop):
            pictures = []
            for sample in np.linspace(window.kept.start, window.kept.stop, count + 2)[1:-1]:
                time = delay + (window.start + sample) / model.rate
                while shown.seconds < time and (coming := next(frames, None)):
                    shown = coming
                pictures.append(
                    shown.square(feature.size, feature.crop)
                    if feature.crop not in (None, (0, 0, 1, 1))
                    else np.asarray(shown.image().resize(shape))
                )
            yield window, shown, looks_of(model, np.stack(pictures))
