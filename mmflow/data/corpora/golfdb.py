"""GolfDB (McNally et al., 2019).

    golfDB.mat          each swing's player, view and `events`: its start, eight events, its end
    videos_160/ID.mp4   cut from that start to that end

A swing's action is its view, and its group its player.
"""

from collections.abc import Iterator
from pathlib import Path

from mmflow.core.errors import MmflowError
from mmflow.core.files import find_files
from mmflow.data.corpora import Reader
from mmflow.data.corpora.matlab import read_mat
from mmflow.data.example import Example

EVENTS = (
    *("address", "toe-up", "mid-backswing", "top"),
    *("mid-downswing", "impact", "mid-follow-through", "finish"),
)


class GolfDb(Reader):
    """Reads GolfDB. Each swing is an example, with its eight events."""

    trim: bool = True  # to the swing, from address to finish

    often_partial = True
    default_features = {"video": {"kind": "frames"}}

    def examples(self, path: Path) -> Iterator[Example]:
        if not (table := next(find_files(path, "golfdb.mat"), None)):
            raise MmflowError(f"{path} holds no golfDB.mat. Point `path` at its folder.")
        for swing in read_mat(table, "golfDB")["golfDB"]:
            frames = (swing["events"][1:-1] - swing["events"][0]).tolist()
            yield Example(
                id=f"{swing['id']:04}",
                media={"video": table.parent / "videos_160" / f"{swing['id']}.mp4"},
                label=swing["view"],
                group=swing["player"],
                frames=(frames[0], frames[-1]) if self.trim else None,
                events=[{"name": n, "frame": f} for n, f in zip(EVENTS, frames, strict=True)],
            )
