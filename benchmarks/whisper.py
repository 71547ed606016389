"""Whisper through `mmflow prepare` and `train`, beside transformers and faster-whisper.

python whisper.py [librispeech] [tr] [cy]
"""

import csv
import json
import os
import subprocess
import sys
from pathlib import Path

from measure import corpora, make_project, measure, record, scratch_folder

from mmflow.core.files import read_json
from mmflow.data.corpora.librispeech import LibriSpeech
from mmflow.evaluation.measurement import Measurement
from mmflow.tasks.speech.task import error_rates

PEER = Path(__file__).with_name("whisper_peers.py").absolute()
MODEL = os.environ.get("WHISPER", "openai/whisper-base")
SETS = {"librispeech": "LibriSpeech", "tr": "Common Voice, Turkish", "cy": "Common Voice, Welsh"}


def utterances(name: str) -> list[tuple[Path, str]]:
    if name == "librispeech":
        examples = LibriSpeech().examples(corpora() / name)
        return [(example.media["audio"], example.text) for example in examples]
    folder = corpora() / "common-voice" / name
    with (folder / "validated.tsv").open() as table:
        rows = csv.DictReader(table, delimiter="\t", quoting=csv.QUOTE_NONE)
        return [(folder / "clips" / row["path"], row["sentence"]) for row in rows]


def race(folder: Path, name: str) -> None:
    language, (spare, *tested) = "en" if name == "librispeech" else name, utterances(name)
    with (folder / "list.csv").open("w") as table:
        # A given split needs a training example.
        rows = [("audio", "text", "split"), (*spare, "train"), *((*row, "test") for row in tested)]
        csv.writer(table).writerows(rows)
    dataset = {"corpus": "manifest", "path": "list.csv", "language": language}
    dataset["features"] = {"audio": {"kind": "waveform"}}
    experiment = {"dataset": "d", "task": "speech", "split": {"validation": 0}}
    experiment["models"] = {"whisper": {"name": MODEL}}
    make_project(folder, datasets={"d": dataset}, experiments={"e": experiment})
    ours = measure(folder, "sh", "-c", "mmflow prepare d && mmflow train e")
    notes, peers = [f"WER {read_json(folder / 'metrics/e.json')['whisper']['wer']:.1%}"], {}
    subprocess.run([sys.executable, PEER, "convert", MODEL], check=True, capture_output=True)
    for peer in "transformers", "faster-whisper":
        peers[peer] = measure(folder, sys.executable, PEER, peer, MODEL, language).seconds
        pairs = zip(tested, json.loads((folder / "texts.json").read_text()), strict=True)
        records = [{"truth": said, "text": heard} for (_, said), heard in pairs]
        wer = Measurement.of(error_rates(language, False)["wer"], records).score()
        notes.append(f"{peer} {wer:.1%} in {peers[peer]:.0f} s")
    record(f"Whisper on {SETS[name]}", "CLI", f"{len(tested)} clips", ours, peers, ", ".join(notes))


if __name__ == "__main__":
    for name in sys.argv[1:] or SETS:
        with scratch_folder() as scratch:
            race(scratch, name)
