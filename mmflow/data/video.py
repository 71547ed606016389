"""Taking frames from a video by their timestamps, upright and with square pixels."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from PIL import Image

from mmflow.data.containers import open_container
from mmflow.data.example import BadMedia


def sample_frames(path: Path, count: int, max_seconds: float) -> list[Image.Image]:
    """The frames on screen at the middles of `count` equal stretches of the video."""
    try:
        with open_container(path) as container:
            if not container.streams.video:
                raise BadMedia("has no picture")
            if container.duration and container.duration / av.time_base > max_seconds:
                raise BadMedia(f"lasts over {max_seconds:g} s. Cut it up, or raise `max_seconds`")
            # Headers misstate durations and frame counts. Packets are cheap to read, and do not.
            packets = container.demux(video=0)
            shown = [(p.pts, p.duration) for p in packets if p.pts is not None and not p.is_discard]
        if not shown:
            raise BadMedia("has no frames with timestamps")
        start, end = min(pts for pts, _ in shown), max(pts + (length or 0) for pts, length in shown)
        return _frames_at(path, list(start + (np.arange(count) + 0.5) / count * (end - start)))
    except av.FFmpegError as error:
        raise BadMedia(f"cannot be decoded as video ({error.strerror})") from None


def _frames_at(path: Path, times: list[float]) -> list[Image.Image]:
    images: list[Image.Image] = []
    with open_container(path) as container:
        aspect, previous = container.streams.video[0].sample_aspect_ratio, None
        for frame in container.decode(video=0):
            while len(images) < len(times) and (frame.pts or 0) > times[len(images)]:
                images.append(_upright(previous or frame, aspect))
            if len(images) == len(times):
                return images
            previous = frame
        if previous is None:
            raise BadMedia("has no frames that can be decoded")
        return images + [_upright(previous, aspect)] * (len(times) - len(images))


def _upright(frame: av.VideoFrame, aspect: Fraction | None) -> Image.Image:
    image = frame.to_image(width=round(frame.width * (aspect or 1)), height=frame.height)
    return image.rotate(frame.rotation, expand=True)
