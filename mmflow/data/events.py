"""What lies beside or inside a video's path: a table of its events, or its frames as images.

event,seconds        or        event,frame
top,0.8                        top,24
"""

import math
import re
from pathlib import Path

from mmflow.core.errors import MmflowError
from mmflow.data.example import SUFFIXES, Event
from mmflow.data.tables import read_table


def frames_in(folder: Path) -> tuple[Path, ...]:
    """Return a folder's images, sorted by the numbers in their names so that 10 follows 9.

    The result is empty if the path is not a folder. The suffix does not decide, because a folder
    may be named like the video that it was cut from.
    """
    if not folder.is_dir():
        return ()

    def order(file: Path) -> list[str | int]:
        return [int(s) if n % 2 else s for n, s in enumerate(re.split(r"(\d+)", file.name))]

    files = (f for f in folder.iterdir() if f.suffix.lower() in SUFFIXES["image"])
    return tuple(sorted((file for file in files if not file.name.startswith(".")), key=order))


def events_file(video: Path) -> Path:
    """Return the path of NAME.events.csv beside a video, whether or not that file exists."""
    name = video.stem if video.suffix.lower() in SUFFIXES["video"] else video.name
    return video.with_name(f"{name}.events.csv")


def read_events(video: Path) -> list[Event] | None:
    """Read the table of events beside a video, or return None if there is no such table."""
    if not (file := events_file(video)).is_file():
        return None
    events: dict[str, Event] = {}
    for number, row in read_table(file, ["event", "seconds", "frame"]):
        unit = "frame" if row.get("frame") else "seconds"
        try:
            value = float(str(row.get(unit)).replace(",", "."))
        except ValueError:
            value = math.nan
        name = row.get("event")
        if not name or not 0 <= value < math.inf or name in events:
            raise MmflowError(
                f"{file}, line {number}: give each `event` a name of its own, and a number "
                "under `seconds` or `frame`."
            )
        events[name] = {"name": name, unit: value}
    return list(events.values())
