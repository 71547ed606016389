"""Decoding any audio file to mono samples at a chosen rate.

libsndfile reads plain samples and FLAC, in which it seeks exactly. FFmpeg decodes all else: it
does not trust a header for a file's length, and it follows a change of sample rate.
"""

import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile
import soxr

from mmflow.data.audio_blocks import Blocks, frame_range, refuse_beyond
from mmflow.data.example import BadMedia, Span
from mmflow.data.segments import require_covered

_BLOCK_FRAMES = 1 << 20  # channels are mixed down a block at a time, to bound memory
# How WAV, RF64, Wave64, AIFF, FLAC, SPHERE, AU and CAF files begin.
_PLAIN_FORMATS = (b"RIFF", b"RIFX", b"RF64", b"riff", b"FORM", b"fLaC", b"NIST", b".snd", b"caff")
_PLAIN_SAMPLES = ("PCM", "FLOAT", "DOUBLE", "ULAW", "ALAW")
_UNKNOWN_LENGTH = 1 << 60  # frames; what libsndfile says of a FLAC file that was streamed
# libsndfile reads a cut-off WAV or AIFF without complaint, and only notes it in its log.
_DECLARED_SIZE = re.compile(r"^\s*(?:data|SSND) : (\d+) \(should be (\d+)\)", re.MULTILINE)
_STREAMED_SIZE = 0x7F000000  # writers that cannot seek declare a size near 2 or 4 GB
_CANCELLED = 0.01  # of the first channel's energy; what is left of two in opposite phase


def load_audio(
    path: Path,
    sample_rate: int,
    max_seconds: float,
    span: Span | None = None,
    channel: int | None = None,
) -> tuple[np.ndarray, int]:
    """Decode a recording, or raise `BadMedia`.

    Args:
        path: An audio or video file.
        sample_rate: The rate to resample to.
        max_seconds: A longer recording or segment is rejected.
        span: The start and duration of a segment, in seconds. Segments of a compressed file are
            quickest in the order of their starts, which decodes it once.
        channel: The one to take, from 0. By default, channels are averaged.

    Returns:
        Float32 samples of shape (samples,), and the file's own rate.
    """
    blocks, rates = zip(*_decode(path, max_seconds, span, channel), strict=True)
    samples = blocks[0] if len(blocks) == 1 else np.concatenate(blocks)
    if rates[0] != sample_rate:
        samples = soxr.resample(samples, rates[0], sample_rate)
    if not len(samples):
        samples = np.zeros(1, np.float32)
    return samples, rates[0]


def stream_audio(path: Path, sample_rate: int, channel: int | None = None) -> Iterator[np.ndarray]:
    """Yield what `load_audio` would give a block at a time, for a recording of any length."""
    resampler, count = None, 0
    for block, rate in _decode(path, math.inf, None, channel):
        if rate != sample_rate:
            resampler = resampler or soxr.ResampleStream(rate, sample_rate, 1)
            block = resampler.resample_chunk(block)
        count += len(block)
        yield block
    if resampler:
        rest = resampler.resample_chunk(np.zeros(0, np.float32), last=True)
        yield rest if count + len(rest) else np.zeros(1, np.float32)


def sample_rate_of(path: Path) -> int:
    """Return a file's sample rate. Raises `BadMedia` or `OSError` if it cannot be read."""
    if file := _open_plain(path):
        with file:
            return file.samplerate
    return next(_decode(path, math.inf, None, None))[1]


def channel_count(path: Path) -> int:
    """Return how many channels a recording starts with, or raise `BadMedia`."""
    for block, _ in _all_channels(path, math.inf, None):
        return block.reshape(len(block), -1).shape[1]
    raise BadMedia("holds no audio samples")


def _all_channels(path: Path, max_seconds: float, span: Span | None) -> Blocks:
    if file := _open_plain(path):
        return _read_plain(file, max_seconds, span)
    from mmflow.data import compressed_audio

    if span:
        return compressed_audio.decode_segment(path, max_seconds, span)
    return compressed_audio.decode_file(path, max_seconds)


def _decode(path: Path, max_seconds: float, span: Span | None, channel: int | None) -> Blocks:
    seconds = 0.0
    for block, rate in _all_channels(path, max_seconds, span):
        block = _one_channel(block, channel)
        if not math.isfinite(block.sum()):
            raise BadMedia("holds samples that are NaN or infinite")
        seconds += len(block) / rate
        yield block, rate
    if span:
        require_covered(span, seconds)
    elif not seconds:
        raise BadMedia("holds no audio samples")


def _open_plain(path: Path) -> soundfile.SoundFile | None:
    """Open a PCM or FLAC file of a stated length with libsndfile, or return None for any other."""
    with open(path, "rb", 0) as raw:
        if raw.read(4) not in _PLAIN_FORMATS:
            return None
    try:
        file = soundfile.SoundFile(bytes(path))
    except soundfile.LibsndfileError:  # such as an AVI file, which begins as a WAV file does
        return None
    if file.subtype.startswith(_PLAIN_SAMPLES) and 0 < file.frames < _UNKNOWN_LENGTH:
        return file
    file.close()
    return None


def _read_plain(file: soundfile.SoundFile, max_seconds: float, span: Span | None) -> Blocks:
    try:
        size = _DECLARED_SIZE.search(file.extra_info)
        if size and int(size[2]) + 1 < int(size[1]) < _STREAMED_SIZE:
            raise BadMedia(
                f"is cut off: it has {size[2]} of {size[1]} bytes of sound. Copy it again"
            )
        start, stop = frame_range(span, file.samplerate)
        remaining = int(min(stop, file.frames)) - start
        refuse_beyond(max_seconds, remaining / file.samplerate)
        # libsndfile's own conversion to float is slower than NumPy's.
        is_int16 = file.subtype == "PCM_16"
        if start and remaining > 0:
            file.seek(start)
        while remaining > 0:
            block = file.read(min(remaining, _BLOCK_FRAMES), "int16" if is_int16 else "float32")
            if not len(block):
                raise BadMedia("is cut off: it ends before its header says. Copy it again")
            remaining -= len(block)
            yield block * np.float32(2**-15) if is_int16 else block, file.samplerate
    except soundfile.LibsndfileError as error:
        raise BadMedia(f"is damaged or cut off ({error.error_string})") from None
    finally:
        file.close()


def _one_channel(block: np.ndarray, channel: int | None) -> np.ndarray:
    """Reduce (frames, channels) to (frames,) by taking one channel, or else their mean.

    If two channels cancel each other out, the first is taken instead of the mean.
    """
    channels = block.reshape(len(block), -1).T
    if channel is not None and channel >= len(channels):
        raise BadMedia(
            f"has no channel {channel}: it has {len(channels)}, which count from 0. Correct the "
            "channel, or mix them all with `columns: {channel: null}`"
        )
    if channel is not None or len(channels) == 1:
        return np.ascontiguousarray(channels[channel or 0])
    # Adding columns is far faster than a mean over short rows.
    mean = sum(channels[1:], channels[0]) / np.float32(len(channels))
    first = channels[0]
    if len(channels) == 2 and mean @ mean < _CANCELLED * (first @ first):
        return np.ascontiguousarray(first)
    return mean
