"""Listing a made-up corpus in each reader's layout. Every file of media is a link to one sample."""

import csv
import json
import os
import pickle
from pathlib import Path

import conllu
import lhotse
import numpy as np
import pandas
import scipy.io
import soundfile
from lhotse.kaldi import load_kaldi_data_dir
from lhotse.recipes import prepare_librispeech
from measure import race, scratch_folder
from torchvision.datasets import DatasetFolder, ImageFolder

from mmflow.core.code import load_class
from mmflow.data.corpora import READERS, Reader

TEXT = "THE QUICK BROWN FOX JUMPS OVER THE LAZY DOG"
WORDS = list(enumerate(TEXT.split(), start=1))
PROGRAM = [{"function": "scene", "inputs": [], "value_inputs": []}] * 8
# For the nth example, which speaker s says: its media, and text to add to each file.
LAYOUTS = {
    "arctic": lambda n, s: {
        f"wav/a{n}.wav": None,
        "etc/txt.done.data": f'( a{n} "{TEXT}" )\n',
        f"lab/a{n}.lab": "#\n" + "0.2 125 pau\n" * 20,
    },
    "conll": lambda n, s: {"train.txt": "".join(f"{word}\tO\n" for _, word in WORDS) + "\n"},
    "conllu": lambda n, s: {
        "train.conllu": "".join(f"{at}\t{w}\t_\tX\t_\t_\t0\tdep\t_\t_\n" for at, w in WORDS) + "\n"
    },
    "flickr8k": lambda n, s: {f"{n}.jpg": None, "Flickr8k.token.txt": f"{n}.jpg#0\t{TEXT}\n"},
    "folders": lambda n, s: {f"class{s}/{n}.png": None},
    "fsdd": lambda n, s: {f"recordings/{n % 10}_s{s}_{n}.wav": None},
    "greatest_hits": lambda n, s: {f"{n}_mic.mp4": None, f"{n}_times.txt": "2.5 wood hit x\n" * 20},
    "grid": lambda n, s: {f"s{s}/{n}.mpg": None, f"alignments/s{s}/{n}.align": "0 170 bin\n" * 6},
    "kaldi": lambda n, s: {
        f"{n}.wav": None,
        "wav.scp": f"u{n} {n}.wav\n",
        "text": f"u{n} {TEXT}\n",
        "utt2spk": f"u{n} s{s}\n",
        "reco2dur": f"u{n} 0.1\n",
    },
    "labelled_text": lambda n, s: {"all.txt": f"{TEXT}\t{n % 2}\n"},
    "librispeech": lambda n, s: {
        f"dev-clean/{s}/1/{s}-1-{n}.flac": None,
        f"dev-clean/{s}/1/{s}-1.trans.txt": f"{s}-1-{n} {TEXT}\n",
    },
    "manifest": lambda n, s: {
        "all.csv": "audio,text,speaker\n" * (not n) + f"{n}.wav,{TEXT},{s}\n"
    },
    "music": lambda n, s: {f"audio/{s}/{n}.mp3": None, f"frames/{s}/{n}.mp4/000001.jpg": None},
    "sphinx": lambda n, s: {
        f"wav/{s}/{n}.wav": None,
        "etc/a_train.fileids": f"{s}/{n}\n",
        "etc/a_train.transcription": f"<s> {TEXT} </s> ({n})\n",
    },
    "subtitles": lambda n, s: {
        f"{s}.mp3": None,
        f"{s}.srt": f"{n}\n00:00:01,000 --> 00:00:02,000\n{TEXT}\n\n",
    },
    "timit": lambda n, s: {
        f"TRAIN/DR1/{s}/SX{n}.WAV": None,
        f"TRAIN/DR1/{s}/SX{n}.TXT": f"0 900 {TEXT}\n",
        f"TRAIN/DR1/{s}/SX{n}.PHN": "0 900 sh\n" * 20,
    },
    "ucr": lambda n, s: {"A_TRAIN.tsv": "1" + "\t-0.6478854" * 150 + "\n"},
    "videos": lambda n, s: {f"class{s}/{n}.mp4": None},
    "voxceleb": lambda n, s: {f"dev/mp4/id{s}/video/{n}.mp4": None},
}


def write_layout(name: str, count: int) -> None:
    if name not in LAYOUTS:
        return globals()[f"write_{name}"](range(count))
    soundfile.write(sample := "../sample.flac", np.zeros(1_600), 16_000)
    texts: dict[str, list] = {}
    for number in range(count):
        for file, text in LAYOUTS[name](number, number // 50).items():
            texts.setdefault(file, []).append(text)
    for file, parts in texts.items():
        Path(file).parent.mkdir(parents=True, exist_ok=True)
        Path(file).write_text("".join(parts)) if parts[0] else os.link(sample, file)


def write_cifar10(numbers: range) -> None:
    batch = {"labels": [0] * len(numbers), "data": np.zeros((len(numbers), 3_072), np.uint8)}
    Path("data_batch_1").write_bytes(pickle.dumps(batch, 4))


def write_clevr(numbers: range) -> None:
    shared = {"question": TEXT, "answer": "yes", "program": PROGRAM}
    questions = [shared | {"image_filename": f"{n // 10}.png"} for n in numbers]
    Path("CLEVR_train_questions.json").write_text(json.dumps({"questions": questions}))


def write_golfdb(numbers: range) -> None:
    kinds = [(name, object) for name in ("id", "view", "player", "events")]
    swings = np.array([(n, "face-on", "A", np.arange(10)) for n in numbers], kinds)
    scipy.io.savemat("golfDB.mat", {"golfDB": swings})


def write_lhotse(numbers: range) -> None:
    write_layout("kaldi", len(numbers))
    recordings, supervisions, _ = load_kaldi_data_dir(".", 16_000)
    recordings.to_file("recordings.jsonl.gz")
    supervisions.to_file("supervisions.jsonl.gz")


def write_penn_action(numbers: range) -> None:
    Path("labels").mkdir()
    for number in numbers:
        scipy.io.savemat(f"labels/{number:04}.mat", {"action": "squat", "train": 1})


def write_vqa2(numbers: range) -> None:
    answers = {"multiple_choice_answer": "no", "answer_type": "yes/no"}
    answers["answers"] = [{"answer": "no"}] * 10
    for name, fields in ("questions", {"question": TEXT}), ("annotations", answers):
        items = [fields | {"question_id": n, "image_id": n // 5} for n in numbers]
        Path(f"v2_mscoco_train2014_{name}.json").write_text(json.dumps({name: items}))


def with_pandas(file: str, **options: object) -> list[dict]:
    return pandas.read_csv(file, **options).to_dict("records")


def load_json() -> list:
    return [json.loads(file.read_bytes()) for file in Path().glob("*.json")]


PEERS = {
    "clevr": {"json.load": load_json},
    "conllu": {"conllu": lambda: conllu.parse(Path("train.conllu").read_text())},
    "folders": {"torchvision": lambda: ImageFolder(".")},
    "kaldi": {"lhotse": lambda: load_kaldi_data_dir(".", 16_000)},
    "labelled_text": {
        "pandas": lambda: with_pandas("all.txt", sep="\t", header=None, quoting=csv.QUOTE_NONE)
    },
    "lhotse": {"lhotse": lambda: [list(lhotse.load_manifest(f)) for f in Path().glob("*.gz")]},
    "librispeech": {"lhotse": lambda: prepare_librispeech(".", dataset_parts="dev-clean")},
    "manifest": {"pandas": lambda: with_pandas("all.csv")},
    "ucr": {"numpy.loadtxt": lambda: np.loadtxt("A_TRAIN.tsv")},
    "videos": {"torchvision": lambda: DatasetFolder(".", str, (".mp4",))},
    "vqa2": {"json.load": load_json},
}


def list_all(reader: Reader, count: int) -> None:
    if files := reader.annotations(path := Path.cwd()).get("questions"):
        assert sum(1 for _ in reader.questions(path, files[0])) == count
    else:
        assert len(reader.table(path)) == count


if __name__ == "__main__":
    for name, reference in READERS.items():
        reader = load_class(reference, Reader)()
        for count in 100, 5_000:
            with scratch_folder() as folder:
                (folder / "corpus").mkdir()
                os.chdir("corpus")
                write_layout(name, count)
                ours = lambda r=reader, n=count: list_all(r, n)  # noqa: E731
                race(f"Reader `{name}`", f"{count:,} examples", ours, PEERS.get(name, {}))
