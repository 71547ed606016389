"""Videos of a stick figure that throws, with sound, listed in a manifest.

Each actor has their own colours, build and backdrop, and each clip its own pace and viewpoint. In
an anomalous clip the figure kicks out in the middle of the throw. The sound's pitch follows the
arm, and each event clicks.
"""

import csv
from pathlib import Path

import numpy as np
from PIL import ImageDraw
from pydantic import PositiveInt

from mmflow.core.settings import Fraction
from mmflow.demo import Generator
from mmflow.demo.backdrops import blotches

_SIZE, _DRAWN_AT, _FPS, _RATE = 64, 192, 25, 16_000
_EVENTS = ("crouch", "wind-up", "release", "follow-through")
# At the start, at each event and at the end, in degrees: the lean of the body; the arm, forearm
# and other arm, from hanging down; and the bend of the knees.
_POSES = np.array(
    [
        (0, 5, 10, -5, 0),
        (25, -50, -70, 35, 45),
        (-20, -130, -200, 95, 20),
        (10, -235, -245, 10, 5),
        (35, -310, -335, -60, 30),
        (5, -350, -290, -20, 10),
    ]
)


class ActionCorpus(Generator):
    """Generates videos of a throwing stick figure, with a manifest and each clip's events."""

    actors: PositiveInt = 12
    clips: PositiveInt = 6  # of each actor
    anomalous: Fraction = 0.15

    def write(self, folder: Path) -> None:
        from mmflow.data.video_writer import write_video

        rows = [("video", "label", "group", "anomaly")]
        for actor in range(self.actors):
            for clip in range(self.clips):
                random = np.random.default_rng([self.seed, actor, clip, 1])
                number, name = actor * self.clips + clip, f"{actor:02}-{clip:02}"
                anomalous = int((number + 1) * self.anomalous) > int(number * self.anomalous)
                starts = np.cumsum([0, *random.integers(5, 16, len(_POSES) - 1)])
                stage = np.interp(np.arange(starts[-1] + 1), starts, np.arange(len(_POSES)))
                kick = anomalous * 100 * np.exp(-(((stage - random.uniform(1.5, 3.5)) / 0.45) ** 2))
                poses = np.stack([np.interp(stage, range(len(_POSES)), j) for j in _POSES.T], 1)
                poses += random.normal(0, 3, poses.shape[1])
                frames = _film(poses, kick, np.random.default_rng([self.seed, actor]), random)
                write_video(folder / f"{name}.mp4", frames, _FPS, _sound(poses, starts, random))
                events = "".join(map("{},{}\n".format, _EVENTS, starts[1:]))
                (folder / f"{name}.events.csv").write_text(f"event,frame\n{events}")
                rows.append((f"{name}.mp4", "throw", f"actor{actor:02}", str(anomalous).lower()))
        with (folder / "manifest.csv").open("w", newline="") as file:
            csv.writer(file).writerows(rows)


def _film(
    poses: np.ndarray, kicks: np.ndarray, look: np.random.Generator, view: np.random.Generator
) -> list[np.ndarray]:
    """Draw a frame for each pose. `look` is seeded by the actor, and `view` by the clip."""
    backdrop = blotches(_DRAWN_AT, look)
    colours = [tuple(colour) for colour in look.integers(140, 256, (3, 3)).tolist()]
    thickness = int(look.integers(8, 13))
    # Turning the figure away from the camera narrows it.
    camera = _DRAWN_AT * view.uniform(0.9, 1.05) * np.array([np.cos(view.uniform(0, 0.7)), 1])
    ground = _DRAWN_AT * (np.array([0.5, 0.92]) + view.normal(0, 0.025, 2))
    frames = []
    for pose, kick in zip(poses, kicks, strict=True):
        image = backdrop.copy()
        draw = ImageDraw.Draw(image)
        limbs, head = _skeleton(pose, kick)
        for limb, colour in zip(limbs, [0, 0, 1, 2, 2], strict=True):
            points = (ground + camera * np.array(limb)).ravel().tolist()
            draw.line(points, colours[colour], thickness, joint="curve")
        x, y = ground + camera * head
        draw.ellipse((x - 12, y - 12, x + 12, y + 12), colours[2])
        noisy = np.asarray(image.reduce(_DRAWN_AT // _SIZE)) + view.normal(0, 3, (_SIZE, _SIZE, 1))
        frames.append(noisy.clip(0, 255).astype(np.uint8))
    return frames


def _skeleton(pose: np.ndarray, kick: float) -> tuple[list[list[np.ndarray]], np.ndarray]:
    """Return the joints of two legs, the body and two arms; and the head. The feet are at 0."""

    def chain(start: np.ndarray, length: float, *angles: float) -> list[np.ndarray]:
        steps = [length * np.array([np.sin(a), np.cos(a)]) for a in np.radians(angles)]
        return list(np.cumsum([start, *steps], axis=0))

    lean, arm, forearm, other, bend = pose
    hip = np.array([0, -0.36 * np.cos(np.radians(bend))])
    body = chain(hip, 0.24, 180 - lean)
    legs = [chain(hip, 0.18, bend + turn, turn - bend) for turn in (10, -10 - kick)]
    arms = [chain(body[1], 0.14, arm, forearm), chain(body[1], 0.13, other, other + 15)]
    return [*legs, body, *arms], chain(hip, 0.31, 180 - lean)[1]


def _sound(poses: np.ndarray, starts: np.ndarray, random: np.random.Generator) -> np.ndarray:
    frame = np.arange(len(poses) * _RATE // _FPS) * _FPS / _RATE
    arm = np.interp(frame, np.arange(len(poses)) + 0.5, poses[:, 1])
    phase = 2 * np.pi * np.cumsum(200 * random.uniform(0.9, 1.1) * 2 ** (-arm / 150)) / _RATE
    clicks = sum((frame >= start) * np.exp(-3 * np.abs(frame - start)) for start in starts[1:-1])
    noise = random.normal(0, 1, len(frame))
    return 0.2 * np.sin(phase) + 0.1 * np.sin(2 * phase) + (0.01 + 0.2 * clicks) * noise
