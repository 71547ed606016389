"""Opening audio and video files with FFmpeg."""

from pathlib import Path

import av


def open_container(path: Path) -> av.container.InputContainer:
    """Open a file for reading. Its tags may be in any encoding, since they are never used."""
    # Without the whitelist, a playlist named like a recording could reach the network.
    return av.open(f"file:{path}", options={"protocol_whitelist": "file"})


def origin_of(container: av.container.InputContainer) -> float:
    """Return the timestamp, in seconds, that a player shows as 0."""
    return (container.start_time or 0) / av.time_base


def sound_delay(container: av.container.InputContainer) -> float:
    """Return the seconds from the file's start to its first audio sample, or 0 if unknown."""
    sound = container.streams.audio[0] if container.streams.audio else None
    if not (sound and sound.start_time is not None and sound.time_base):
        return 0
    return float(sound.start_time * sound.time_base) - origin_of(container)
