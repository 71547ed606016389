"""Opening audio and video files with FFmpeg."""

from pathlib import Path

import av


def open_container(path: Path) -> av.container.InputContainer:
    # Without the whitelist, a playlist named like a recording could reach the network.
    return av.open(f"file:{path}", options={"protocol_whitelist": "file"})
