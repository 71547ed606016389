"""Whole commands, from start to exit: the demo, what is done with its results, and a huge test set.

The demo's overhead is the time of the same pipeline with next to no data and one epoch. It counts
DVC, imports, Ray, MLflow and the figures, and some work too.
"""

import os
import re
from pathlib import Path

import numpy as np
import soundfile
from measure import CHECKOUT, make_project, measure, record, scratch_folder

from mmflow.data.video import all_frames
from mmflow.data.video_writer import write_video

LEAST = {"actors": 4, "videos": 3, "scenes": 10, "painters": 5, "utterances": 2, "epochs": 1}


def demo(scratch: Path) -> Path:
    for name in "demo", "empty":
        measure(scratch, "mmflow", "init", name)
    params = (CHECKOUT / "params.yaml").read_text()
    least = re.sub(rf"\b({'|'.join(LEAST)}): \d+", lambda key: f"{key[1]}: {LEAST[key[1]]}", params)
    (scratch / "empty/params.yaml").write_text(least)
    os.environ["NUMBA_CACHE_DIR"] = str(scratch / "numba")  # as after a new installation
    whole, empty = (measure(scratch / name, "dvc", "repro") for name in ("demo", "empty"))
    record("The demo", "`dvc repro`", "no work", empty)
    note = f"overhead {empty.seconds / whole.seconds:.0%}"
    record("The demo", "`dvc repro`", "first run", whole, note=note)
    return scratch / "demo"


def quickest(folder: Path, *command: object):
    return min((measure(folder, *command) for _ in range(2)), key=lambda done: done.seconds)


def repeat_video(source: Path, target: Path, seconds: int, fps: int) -> Path:
    frames = [np.asarray(frame.image()) for frame in all_frames(source, np.inf)]
    sound = np.random.default_rng(0).normal(0, 0.05, 16_000 * seconds)
    write_video(target, (frames[n % len(frames)] for n in range(seconds * fps)), fps, sound)
    return target


def predictions(project: Path) -> None:
    made = project / "data/generated"
    speech, duet = next(made.glob("speech/wav/*/*.wav")), made / "instruments/duets/000.mp4"
    samples, rate = soundfile.read(speech)
    soundfile.write(talk := project / "talk.wav", np.resize(samples, 3_600 * rate), rate)
    clip, asked = made / "action/00-00.mp4", ["--question", "How many cubes are there?"]
    shapes, scenes = (sorted(made.glob(f"{n}/images/**/*.png")) for n in ("shapes", "scenes"))
    long_clip = repeat_video(clip, project / "clip.mp4", 60, 25)
    long_duet = repeat_video(duet, project / "duet.mp4", 300, 8)
    for model, options, small, size, large in [
        ("shapes/knn", [], shapes[0], "600 images", shapes),
        ("speech/ctc", [], speech, "an hour", [talk]),
        ("action/tcc", [], clip, "a minute", [long_clip]),
        ("scenes/bottom_up_top_down", asked, scenes[0], "1,000 images", scenes[:1_000]),
        ("scenes/ns_vqa", asked, scenes[0], "1,000 images", scenes[:1_000]),
        ("instruments/sound_of_pixels", ["--out", "out"], duet, "5 minutes", [long_duet]),
    ]:
        command, name = ["mmflow", "predict", f"results/{model}", *options], f"`predict`, {model}"
        record(name, "CLI", "one file", quickest(project, *command, small))
        record(name, "CLI", size, measure(project, *command, *large))


def a_million(folder: Path) -> None:
    (folder / "texts").mkdir(parents=True)
    for name, count in ("train", 1_000), ("test", 1_000_000):
        lines = (f"{name} {n} says word{n % 7} word{n % 10}\t{n % 10}\n" for n in range(count))
        (folder / f"texts/{name}.txt").write_text("".join(lines))
    experiment = {"dataset": "d", "task": "classify", "models": {"linear": {}}}
    dataset = {"corpus": "labelled_text", "path": "texts"}
    make_project(folder, datasets={"d": dataset}, experiments={"e": experiment})
    for stage, name in ("prepare", "d"), ("train", "e"):
        record(f"`{stage}`", "CLI", "a million texts", measure(folder, "mmflow", stage, name))
    report(folder, "a million tested")


def report(project: Path, given: str) -> None:
    done = quickest(project, "mmflow", "report")
    size = (project / "results/report.html").stat().st_size
    record("`report`", "CLI", given, done, note=f"{size / 1e6:.2f} MB")


if __name__ == "__main__":
    with scratch_folder() as folder:
        project = demo(folder)
        for name, interface, command in [
            ("Nothing to do", "`dvc repro`", ["dvc", "repro"]),
            ("`--help`", "CLI", ["mmflow", "--help"]),
            ("`check`", "CLI", ["mmflow", "check"]),
        ]:
            record(name, interface, "the demo", quickest(project, *command), large=False)
        predictions(project)
        report(project, "the demo")
        a_million(folder / "million")
