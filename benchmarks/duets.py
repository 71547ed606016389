"""What a trained separator does with duets, on a corpus from the `instruments` generator.

python benchmarks/duets.py PROJECT EXPERIMENT
"""

import contextlib
import sys
import tempfile
from pathlib import Path

import numpy as np
import soundfile

import mmflow
from mmflow.config.datasets import parse_dataset
from mmflow.config.experiments import parse_experiment
from mmflow.config.project import Project
from mmflow.data.tables import read_table
from mmflow.tasks.audiovisual.separation.bss_eval import bss_eval


def duets(model_dir: Path, folder: Path) -> None:
    """All through `predict`, on videos that show two instruments."""
    model = mmflow.load(model_dir)
    boxes = {row.pop("track"): row for _, row in read_table(folder / "boxes.csv", ["track"])}
    gains, on_their_side, found = [], [], []
    for video in sorted(folder.glob("*.mp4")):
        tracks = [video.with_name(f"{video.stem}-{side}.wav") for side in ("left", "right")]
        true = np.stack([soundfile.read(track)[0] for track in tracks])
        with tempfile.TemporaryDirectory() as out:
            sources = model.predict(video, out=out)["sources"]
            made = np.stack(
                [soundfile.read(source["audio"])[0][: true.shape[1]] for source in sources]
            )
        sdr = bss_eval(true, np.stack([made, [true.sum(axis=0)] * 2, made[::-1]]))[0].mean(axis=1)
        gains.append(sdr[0] - sdr[1])
        on_their_side.append(sdr[0] > sdr[2])
        for track in tracks:  # both are seen, and one is heard
            x, y = model.predict({"video": video, "audio": track})["loudest_pixel"]
            left, top, right, bottom = map(float, boxes[track.name].values())
            found.append(left <= x <= right and top <= y <= bottom)
    print(f"{len(gains)} duets: NSDR {np.mean(gains):.2f} dB")
    print(f"  tracks that follow their side of the picture: {np.mean(on_their_side):.1%}")
    print(f"  loudest pixel on the one that sounds: {np.mean(found):.1%}")


if __name__ == "__main__":
    with contextlib.chdir(sys.argv[1]):
        project, name = Project(), sys.argv[2]
        corpus = parse_dataset(project, parse_experiment(project, name).settings.dataset)
        duets(project.results / name / "sound_of_pixels", corpus.settings.path / "duets")
