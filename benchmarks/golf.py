"""TCC on GolfDB's real swings, with the players that pipelines/golfdb.yaml tests on.

python golf.py anomalies    finds swings with a reversed or a foreign stretch spliced in
python golf.py seeds        trains ten seeds with each loss
"""

import csv
import sys
from pathlib import Path

import numpy as np
import ruamel.yaml
from measure import CHECKOUT, corpora, make_project, measure, scratch_folder
from sklearn.metrics import roc_auc_score

from mmflow.core.files import read_json, read_jsonl
from mmflow.data.corpora.golfdb import GolfDb
from mmflow.data.shards import Dataset
from mmflow.data.video import all_frames
from mmflow.data.video_writer import write_video
from mmflow.evaluation.splits import SplitSettings, Splitter

PIPELINE = ruamel.yaml.YAML(typ="safe").load(CHECKOUT / "pipelines/golfdb.yaml")
DATASET = PIPELINE["datasets"]["golfdb"] | {"path": corpora() / "golfdb"}
EXPERIMENT = PIPELINE["experiments"]["golfdb"]
STRETCH = 0.2  # of a swing


def run(folder: Path, dataset: dict, experiment: dict) -> dict:
    make_project(folder, datasets={"golfdb": dataset}, experiments={"e": experiment})
    print(measure(folder, "sh", "-c", "mmflow prepare golfdb && mmflow train e").output)
    return read_json(folder / "results/e/summary.json")


def held_out_swings(folder: Path) -> set[str]:
    """The split needs only the list of swings, so these features are as small as can be."""
    make_project(folder, datasets={"d": DATASET | {"features": {"video": {"kind": "frames"}}}})
    measure(folder, "mmflow", "prepare", "d")
    data = Dataset.open(folder / "data/shards/d")
    (fold,) = Splitter(data, SplitSettings(**EXPERIMENT["split"])).folds
    return set(data.values("id", fold.test))


def spliced(swing: np.ndarray, other: np.ndarray, random: np.random.Generator) -> dict:
    """Both changes are at one random place, which is not within a tenth of either end."""
    length, edge = round(STRETCH * len(swing)), len(swing) // 10
    start = random.integers(edge, len(swing) - length - edge)
    backwards, foreign = swing.copy(), swing.copy()
    backwards[start : start + length] = swing[start : start + length][::-1]
    taken = random.integers(max(len(other) - length, 1)) + np.arange(length)
    foreign[start : start + length] = other.take(taken, axis=0, mode="clip")
    return {"reversed": backwards, "foreign": foreign}


def anomalies(folder: Path) -> None:
    tested, random = held_out_swings(folder), np.random.default_rng(1)
    swings, players = {}, {}
    for example in GolfDb().examples(DATASET["path"]):
        if (file := example.media["video"]).exists():
            frames = [np.asarray(frame.image()) for frame in all_frames(file, np.inf)]
            swings[example.id] = np.stack(frames[example.frames[0] : example.frames[1] + 1])
            players[example.id] = example.group
    rows = [("video", "label", "group", "split", "anomaly", "change")]
    for name, swing in swings.items():
        versions = {"none": swing}
        if name in tested:
            others = sorted(other for other in tested if players[other] != players[name])
            versions |= spliced(swing, swings[random.choice(others)], random)
        for change, frames in versions.items():
            write_video(folder / (file := f"{name}-{change}.mp4"), frames, 30)
            split = "test" if name in tested else "train"
            rows.append((file, "swing", players[name], split, change != "none", change))
    with (folder / "list.csv").open("w") as table:
        csv.writer(table).writerows(rows)
    experiment = EXPERIMENT | {"split": {"validation": 0}, "metric": "anomaly_auc"}
    experiment["models"] = {"tcc": EXPERIMENT["models"]["tcc"]}
    summary = run(folder, DATASET | {"corpus": "manifest", "path": "list.csv"}, experiment)
    print(summary["comparisons"])
    for label in "tcc", "untrained":
        print(label, summary["models"][label]["scores"], areas_by_change(folder, label))


def areas_by_change(folder: Path, label: str) -> dict[str, float]:

    lines, areas = read_jsonl(folder / f"results/e/{label}/predictions.jsonl"), {}
    for change, other in ("reversed", "foreign"), ("foreign", "reversed"):
        some = [line for line in lines if other not in line["id"]]
        pairs = [(line["is_anomalous"], line["anomaly"]) for line in some]
        areas[change] = round(roc_auc_score(*zip(*pairs, strict=True)), 3)
    return areas


def seeds(folder: Path) -> None:
    """With a narrow network and few epochs, as there are twenty fits."""
    small = {"model": "tcc", "channels": 16, "width": 32, "train": {"epochs": 40}}
    models = {loss: small | {"loss": loss} for loss in ("regression", "classification")}
    experiment = EXPERIMENT | {"models": models, "seeds": list(range(10))}
    summary = run(folder, DATASET, experiment)
    for label, entry in summary["models"].items():
        for metric in "swapped_tau", "warped_phase_accuracy":
            print(label, metric, sorted(round(fit["scores"][metric], 3) for fit in entry["fits"]))


if __name__ == "__main__":
    with scratch_folder() as scratch:
        {"anomalies": anomalies, "seeds": seeds}[sys.argv[1]](scratch)
