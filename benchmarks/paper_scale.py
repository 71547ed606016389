"""What each paper-size pipeline takes on its whole corpus, from runs at two small sizes.

python paper_scale.py [PIPELINE...]

The corpora are noise, with the real ones' layouts and shapes. Each model trains for one epoch, and
is then tested. A straight line through the two sizes gives the figure for the whole corpus.
"""

import json
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import ruamel.yaml
import scipy.io
import soundfile
from measure import CHECKOUT, make_project, measure, scratch_folder
from PIL import Image

from mmflow.data.video_writer import write_video
from mmflow.demo.clevr import ClevrCorpus

RANDOM = np.random.default_rng(0)
WORDS = ["".join(RANDOM.choice(list("etaoinshrdlu"), 5)) for _ in range(3_000)]


def picture(width: int, height: int) -> Image.Image:
    """Smooth, so that it takes about as long to decode as a photograph."""
    coarse = RANDOM.integers(256, size=(height // 16, width // 16, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((width, height))


def noise(seconds: float, rate: int) -> np.ndarray:
    return RANDOM.uniform(-0.1, 0.1, round(seconds * rate)).astype(np.float32)


def made(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def clevr(folder: Path, images: int) -> None:
    ClevrCorpus(scenes=images, objects=(3, 10), hops=2, width=480).write(folder)


def vqa2(folder: Path, images: int) -> None:
    for subset, count in ("train2014", images * 2 // 3), ("val2014", images // 3):
        questions, annotations = [], []
        for image in range(count):
            picture(640, 480).save(made(folder / f"{subset}/COCO_{subset}_{image:012}.jpg"))
            for number in range(5 + (image % 3 == 0)):
                names = {"image_id": image, "question_id": f"{subset}-{image}-{number}"}
                questions.append(names | {"question": " ".join(RANDOM.choice(WORDS, 6))})
                answers = [{"answer": (answer := RANDOM.choice(WORDS))}] * 10
                annotations.append(
                    names
                    | {"multiple_choice_answer": answer, "answer_type": "other", "answers": answers}
                )
        for name, items in ("questions", questions), ("annotations", annotations):
            (folder / f"v2_{subset}_{name}.json").write_text(json.dumps({name: items}))


def penn_action(folder: Path, clips: int) -> None:
    for clip in range(clips):
        for frame in range(70):
            picture(480, 360).save(made(folder / f"frames/{clip:04}/{frame + 1:06}.jpg"))
        labels = {"action": "squat", "train": 1 if clip % 2 else -1}
        scipy.io.savemat(made(folder / f"labels/{clip:04}.mat"), labels)


def librispeech(folder: Path, utterances: int) -> None:
    """The real corpus tests on under 2% of its utterances, so this tests on one at either size."""
    for speaker in range(utterances + 2):
        subset = {0: "dev-clean", 1: "test-clean"}.get(speaker, "train-clean-100")
        stem = made(folder / f"{subset}/{speaker}/1/{speaker}-1")
        soundfile.write(f"{stem}-0000.flac", noise(12.3, 16_000), 16_000)
        text = " ".join(RANDOM.choice(WORDS, 33)).upper()
        Path(f"{stem}.trans.txt").write_text(f"{speaker}-1-0000 {text}\n")


def music(folder: Path, quarter_minutes: int) -> None:
    """Six videos, which grow longer."""
    for video in range(6):
        name, seconds = f"{('flute', 'tuba')[video % 2]}/{video}", 15 * quarter_minutes // 6
        soundfile.write(made(folder / f"audio/{name}.mp3"), noise(seconds, 11_025), 11_025)
        for frame in range(8 * seconds):
            picture(640, 360).save(made(folder / f"frames/{name}.mp4/{frame + 1:06}.jpg"))


def greatest_hits(folder: Path, seconds: int) -> None:
    """Four videos, which grow longer."""
    for video in range(4):
        frames = (np.asarray(picture(456, 256)) for _ in range(30 * seconds // 4))
        write_video(folder / f"{video}_denoised.mp4", frames, 30, noise(seconds / 4, 16_000))
        hits = (f"{time} wood hit static\n" for time in np.arange(0.5, seconds / 4, 0.75))
        (folder / f"{video}_times.txt").write_text("".join(hits))


def voxceleb(folder: Path, clips: int) -> None:
    """The real corpus tests on 3% of its clips, so this tests on two at either size."""
    for clip in range(clips + 2):
        frames = [np.asarray(picture(224, 224))] * 195
        file = made(folder / f"{'test' if clip < 2 else 'dev'}/mp4/id{clip:05}/video/1.mp4")
        write_video(file, frames, 25, noise(7.8, 16_000))


@dataclass
class Corpus:
    write: Callable[[Path, int], None]
    sizes: tuple[int, int]
    whole: int  # in the same unit
    accumulate: int = 1  # so that a batch fits into a laptop's memory


CORPORA = {
    "clevr_paper": Corpus(clevr, (5, 20), 85_000),
    "vqa2": Corpus(vqa2, (6, 42), 123_287),
    "penn_action": Corpus(penn_action, (4, 8), 2_326),
    "librispeech_paper": Corpus(librispeech, (8, 24), 281_241, accumulate=8),
    "music_paper": Corpus(music, (6, 18), 4 * 60 * 23, accumulate=8),
    "greatest_hits_paper": Corpus(greatest_hits, (8, 24), 977 * 35, accumulate=8),
    "speech2face_paper": Corpus(voxceleb, (8, 24), 1_092_009),
}


def run(folder: Path, name: str, size: int) -> np.ndarray:
    """Return the seconds to prepare and to train, the peak MB, and the MB of shards."""
    corpus = CORPORA[name]
    (folder / "raw").mkdir(parents=True)
    corpus.write(folder / "raw", size)
    params = ruamel.yaml.YAML(typ="safe").load(CHECKOUT / f"pipelines/{name}.yaml")
    params["datasets"][name]["path"] = "raw"
    for model in params["experiments"][name]["models"].values():
        if "train" in model:
            model["train"] = model["train"] | {"epochs": 1, "accumulate": corpus.accumulate}
    make_project(folder, **params)
    prepared, trained = (measure(folder, "mmflow", stage, name) for stage in ("prepare", "train"))
    disk = sum(file.stat().st_size for file in folder.glob("data/shards/**/*.arrow")) / 1e6
    shutil.rmtree(folder)
    return np.array(
        [prepared.seconds, trained.seconds, max(prepared.peak_mb, trained.peak_mb), disk]
    )


if __name__ == "__main__":
    for pipeline in sys.argv[1:] or CORPORA:
        (few, more), whole = CORPORA[pipeline].sizes, CORPORA[pipeline].whole
        with scratch_folder() as scratch:
            small, large = (run(scratch / str(size), pipeline, size) for size in (few, more))
        prepare, train, _, disk = small + (large - small) * (whole - few) / (more - few)
        print(
            f"{pipeline}: measured {small.round(1)} and {large.round(1)}. Whole: "
            f"{prepare / 3600:.1f} h to prepare, {train / 3600:.0f} h for an epoch and the test, "
            f"{disk / 1e3:.0f} GB of shards",
            flush=True,
        )
