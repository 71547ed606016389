"""Typical clips: some training clips that a model remembers, and compares new clips with."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pydantic
import torch

from mmflow.core.settings import Settings
from mmflow.data.shards import Dataset, Rows, evenly_spaced
from mmflow.ops.warping import dtw_distances
from mmflow.tasks.alignment.anomaly import activity, embedding_anomaly, motion_anomaly
from mmflow.tasks.alignment.clips import Clip, Track, clips_of
from mmflow.tasks.alignment.matching import best_stretch, nearest, segment, transfer
from mmflow.training.model import Facts, Prediction

_TYPICAL_CLIPS = 100  # of each action
_TYPICAL_STEPS = 300  # of each clip
_COMPARED_CLIPS = 20
_MARGINS = (0.5, 0.2, 0)  # of a found stretch, which are searched again with it
_LARGEST_SIZE = 256  # wider embeddings are remembered by their principal components


@dataclass(frozen=True)
class Typical:
    """One remembered clip. Each array has an item for each of its kept steps."""

    embeddings: np.ndarray
    phases: np.ndarray
    events: dict[str, float]  # in steps of `embeddings`
    activity: np.ndarray


class AlignerSettings(Settings):
    """The keys that every alignment model has."""

    phases: int = pydantic.Field(4, ge=1, le=100)  # to find in an action without events


def survey_video(data: Dataset, rows: Rows) -> Facts:
    """Return the shape of one step of the video."""
    video = clips_of(data, rows[:1])[0].video()
    return {"modalities": ["video"], "shape": list(video.shape)}


class TypicalClips:
    """The clips that one model remembers.

    Args:
        embed: The model's method, which gives (steps, size) embeddings of a video.
        facts: The model's, in which they are kept.
        phases: How many to find in an action without events.
    """

    def __init__(self, embed: Callable[[Track], np.ndarray], facts: Facts, phases: int) -> None:
        self.embed, self.facts, self._phases = embed, facts, phases

    def narrowed(self, embeddings: np.ndarray) -> np.ndarray:
        """In the space of the typical clips."""
        return embeddings @ self.facts["components"] if "components" in self.facts else embeddings

    def forget(self) -> None:
        """Drop the clips that came with an `init_from` model."""
        for name in "typical", "activity", "actions", "components":
            self.facts.pop(name, None)

    def remember(self, clips: list[Clip]) -> dict[str, float]:
        """Choose and embed typical training clips, and return the `spread` of their embeddings.

        Only here are events read, after all learning.
        """
        self.facts["actions"], embedded, moving = {}, [], []
        for action in sorted({clip.action for clip in clips}):
            members = [clip for clip in clips if clip.action == action]
            members = [members[n] for n in evenly_spaced(len(members), _TYPICAL_CLIPS)]
            kept = [evenly_spaced(len(clip), _TYPICAL_STEPS) for clip in members]
            found = [
                self._narrowed_steps(clip, steps, clips)
                for clip, steps in zip(members, kept, strict=True)
            ]
            # The first is the action's template: the most central, of labelled ones if any are.
            others = [found[n] for n in evenly_spaced(len(found), _COMPARED_CLIPS)]
            apart = np.median(dtw_distances(found, others, threads=1), axis=1)
            order = np.lexsort((apart, np.array([not clip.events for clip in members])))
            self.facts["actions"][action] = [_entry(members[n], kept[n]) for n in order]
            embedded += [found[n] for n in order]
            moving += [activity(members[n].video())[kept[n]] for n in order]
        self.facts |= {"typical": np.concatenate(embedded), "activity": np.concatenate(moving)}
        return {"spread": float(self.facts["typical"].std(axis=0).mean())}

    def _narrowed_steps(self, clip: Clip, steps: np.ndarray, clips: list[Clip]) -> np.ndarray:
        embeddings = self.embed(clip.video())[steps]
        if embeddings.shape[1] > _LARGEST_SIZE and "components" not in self.facts:
            some = (self.embed(clips[n].video()) for n in evenly_spaced(len(clips), 64))
            sample = torch.from_numpy(np.concatenate([e[evenly_spaced(len(e), 32)] for e in some]))
            size = min(_LARGEST_SIZE, len(sample))
            self.facts["components"] = torch.pca_lowrank(sample, size)[2].numpy()
        return self.narrowed(embeddings)

    def by_action(self) -> dict[str, list[Typical]]:
        """By action, with its template first. There are none while the model trains."""
        start, typical = 0, dict[str, list[Typical]]()
        for action, entries in self.facts.get("actions", {}).items():
            typical[action] = []
            for entry in entries:
                names, counts = zip(*entry["phases"], strict=True)
                steps = slice(start, start := start + sum(counts))
                embeddings, moving = self.facts["typical"][steps], self.facts["activity"][steps]
                events, phases = dict(entry["events"]), np.repeat(names, counts)
                typical[action].append(Typical(embeddings, phases, events, moving))
        return typical

    def describe(self, data: Dataset, rows: Rows) -> list[Prediction]:
        """Return each clip's action, events and anomaly. There are none while the model trains."""
        typical = self.by_action()
        clips = clips_of(data, rows)
        return [self.describe_clip(clip, typical) if typical else {} for clip in clips]

    def points(self, clip: Clip) -> np.ndarray:
        """Return a clip's (steps, size) embeddings, in the space of the typical clips."""
        return self.narrowed(self.embed(clip.video()))

    def trimmed(self, clip: Clip, templates: list[np.ndarray]) -> Clip:
        """Return the stretch of an untrimmed clip that is most like any of the templates.

        An embedding can depend on the whole clip, through its mean. So the search is repeated
        around what it has found, with less of the rest each time.
        """
        around = clip
        for margin in _MARGINS:
            points = self.points(around)
            stretches = (best_stretch(template, points) for template in templates)
            first, stop, _ = min(stretches, key=lambda stretch: stretch[2])
            offset, reach = around.first - clip.first, round(margin * (stop - first))
            around = clip.cut(max(offset + first - reach, 0), min(offset + stop + reach, len(clip)))
        return around

    def describe_clip(self, clip: Clip, typical: dict[str, list[Typical]]) -> Prediction:
        """Return the prediction for one clip, given what `by_action` gave."""
        embeddings = self.points(clip)

        def distance(action: str) -> float:
            return np.median(
                [nearest(embeddings, t.embeddings)[1].mean() for t in typical[action][:5]]
            )

        action = min(typical, key=distance)
        template = typical[action][0]
        matched = [
            exemplar.activity[nearest(embeddings, exemplar.embeddings)[0]]
            for exemplar in typical[action]
        ]
        motion = motion_anomaly(activity(clip.video()), np.stack(matched))
        anomaly = embedding_anomaly(embeddings, [each.embeddings for each in typical[action]])
        if template.events:
            events = transfer(template.events, template.embeddings, embeddings)
        else:
            starts = enumerate(segment(template.embeddings, self._phases), start=1)
            found = {f"phase {number}": float(step) for number, step in starts}
            events = {"phase 1": 0} | transfer(found, template.embeddings, embeddings)
        return {
            "action": action,
            "events": timed(clip, events),
            "anomaly": round(float(anomaly.max()), 5),
            "frame_anomaly": anomaly.round(4).tolist(),
            "motion_anomaly": round(float(motion.max()), 5),
            "frame_motion_anomaly": motion.round(4).tolist(),
        }


def timed(clip: Clip, events: dict[str, float]) -> dict[str, Any]:
    """Return the frame and the time of each event, given its step."""
    return {name: moment(clip, round(step)) for name, step in events.items()}


def moment(clip: Clip, step: int) -> dict[str, Any]:
    """Return the frame and the time of a step."""
    return {"frame": int(clip.numbers[step]), "seconds": round(float(clip.times[step]), 3)}


def _entry(clip: Clip, steps: np.ndarray) -> dict[str, Any]:
    """What model.json holds of a typical clip: its events, and its phases as runs."""
    names, firsts, counts = np.unique(clip.phases(steps), return_index=True, return_counts=True)
    return {
        "events": {
            n: float(np.interp(at, steps, range(len(steps)))) for n, at in clip.events.items()
        },
        "phases": [(str(names[n]), int(counts[n])) for n in np.argsort(firsts)],
    }
