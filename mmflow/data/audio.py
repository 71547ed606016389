"""Decoding any audio file to mono samples at a chosen rate."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile
import soxr

from mmflow.data.example import BadMedia

Span = tuple[float, float | None] | None
_Blocks = Iterator[tuple[np.ndarray, int]]  # each with the file's rate

_BLOCK_FRAMES = 1 << 20  # channels are mixed down a block at a time, to bound memory
# libsndfile reads a cut-off WAV or AIFF without complaint, and only notes it in its log.
_DECLARED_SIZE = re.compile(r"^\s*(?:data|SSND) : (\d+) \(should be (\d+)\)", re.MULTILINE)
_STREAMED_SIZE = 0x7F000000  # writers that cannot seek declare a size near 2 or 4 GB


def load_audio(
    path: Path, sample_rate: int, max_seconds: float, span: Span = None
) -> tuple[np.ndarray, int]:
    """Float32 samples, shape (samples,), with channels averaged; and the file's own rate."""
    blocks, rates = zip(*_decode(path, max_seconds, span), strict=True)
    samples = blocks[0] if len(blocks) == 1 else np.concatenate(blocks)
    if rates[0] != sample_rate:
        samples = soxr.resample(samples, rates[0], sample_rate)
    return samples if len(samples) else np.zeros(1, np.float32), rates[0]


def stream_audio(path: Path, sample_rate: int) -> Iterator[np.ndarray]:
    """The same samples a block at a time, from a file of any length."""
    resampler, count = None, 0
    for block, rate in _decode(path, math.inf, None):
        if rate != sample_rate:
            resampler = resampler or soxr.ResampleStream(rate, sample_rate, 1)
            block = resampler.resample_chunk(block)
        count += len(block)
        yield block
    if resampler:
        rest = resampler.resample_chunk(np.zeros(0, np.float32), last=True)
        yield rest if count + len(rest) else np.zeros(1, np.float32)


def _decode(path: Path, max_seconds: float, span: Span) -> _Blocks:
    try:
        blocks = _decode_with_libsndfile(soundfile.SoundFile(bytes(path)), max_seconds, span)
    except soundfile.LibsndfileError:
        blocks = _decode_with_ffmpeg(path, max_seconds, span)
    count = 0
    for block, rate in blocks:
        if not math.isfinite(block.sum()):
            raise BadMedia("holds samples that are NaN or infinite")
        count += len(block)
        yield block, rate
    if not count:
        raise BadMedia("holds no audio samples" + (" at that offset" if span else ""))


def _decode_with_libsndfile(file: soundfile.SoundFile, max_seconds: float, span: Span) -> _Blocks:
    try:
        size = _DECLARED_SIZE.search(file.extra_info)
        if size and int(size[2]) + 1 < int(size[1]) < _STREAMED_SIZE:
            raise BadMedia(
                f"is cut off: it has {size[2]} of {size[1]} bytes of sound. Copy it again"
            )
        start, stop = _frame_range(span, file.samplerate)
        left = int(min(stop, file.frames)) - start
        _refuse_beyond(max_seconds, left / file.samplerate)
        # libsndfile's own conversion to float is slower than NumPy's.
        whole_numbers = file.subtype == "PCM_16"
        if start and left > 0:
            file.seek(start)
        while left > 0:
            block = file.read(min(left, _BLOCK_FRAMES), "int16" if whole_numbers else "float32")
            if not len(block):
                break  # an MP3 can be shorter than it declares
            left -= len(block)
            block = block * np.float32(2**-15) if whole_numbers else block
            yield block if block.ndim == 1 else _mix_down(block), file.samplerate
    except soundfile.LibsndfileError as error:
        raise BadMedia(f"is damaged or cut off ({error.error_string})") from None
    finally:
        file.close()


def _decode_with_ffmpeg(path: Path, max_seconds: float, span: Span) -> _Blocks:
    import av

    from mmflow.data.containers import open_container

    try:
        with open_container(path) as container:
            if not container.streams.audio:
                raise BadMedia("has no sound track")
            stream = container.streams.audio[0]
            if not (rate := getattr(stream.codec_context, "sample_rate", 0)):
                raise BadMedia("is not audio in a format that can be decoded")
            if not span and container.duration:
                _refuse_beyond(max_seconds, container.duration / av.time_base)
            start, stop = _frame_range(span, rate)
            to_float, position = av.AudioResampler(format="flt", rate=rate), 0
            for decoded in container.decode(stream):
                for frame in to_float.resample(decoded):
                    block = _mix_down(frame.to_ndarray().reshape(frame.samples, -1))
                    if position + len(block) > start:
                        end = int(min(stop - position, len(block)))
                        yield block[max(start - position, 0) : max(end, 0)], rate
                    position += len(block)
                _refuse_beyond(max_seconds, (min(position, stop) - start) / rate)
                if position >= stop:
                    break
    except av.FFmpegError as error:
        raise BadMedia(f"cannot be decoded as audio ({error.strerror})") from None


def _mix_down(block: np.ndarray) -> np.ndarray:
    """(frames, channels) to (frames,). Adding columns is far faster than a mean over short rows."""
    return sum(block.T[1:], block.T[0]) / np.float32(block.shape[1])


def _frame_range(span: Span, rate: int) -> tuple[int, float]:
    start, duration = span or (0, None)
    return round(start * rate), math.inf if duration is None else round((start + duration) * rate)


def _refuse_beyond(max_seconds: float, seconds: float) -> None:
    if seconds > max_seconds:
        raise BadMedia(
            f"lasts {seconds:.0f} s or more, over the limit of {max_seconds:g} s. "
            "Cut it up, or raise the audio features' `max_seconds`"
        )
