"""Raw audio to shards, and shards to padded batches, beside lhotse on the same cores.

The corpus is $MMFLOW_CORPORA/librispeech, repeated under new speaker names. A first build decodes
every file, repeated or not.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import soundfile
from measure import CORES, Measured, corpora, make_project, measure, record, scratch_folder, timed

from mmflow.data.corpora.librispeech import LibriSpeech
from mmflow.data.shards import Dataset
from mmflow.tasks.speech import Ctc
from mmflow.training.sampler import plan_epoch

HOURS = (2, 20)
BATCH_SIZE = 16
INTERFACES = [
    ("CLI", None, ["mmflow", "prepare", "d"]),
    ("CLI, on Ray Data", CORES, ["mmflow", "prepare", "d"]),
    ("`dvc repro`", None, ["dvc", "repro", "prepare@d"]),
]
PEER = Path(__file__).with_name("lhotse_peer.py")


def repeat_corpus(folder: Path, hours: int) -> float:
    """Returns its length in seconds."""
    examples = list(LibriSpeech().examples(corpora() / "librispeech"))
    once = sum(soundfile.info(example.media["audio"]).duration for example in examples)
    copies = int(np.ceil(hours * 3600 / once))
    for copy in range(copies):
        (chapter := folder / "train-clean-100" / str(copy) / "1").mkdir(parents=True)
        lines = []
        for number, example in enumerate(examples):
            shutil.copyfile(example.media["audio"], chapter / f"{copy}-1-{number:04}.flac")
            lines.append(f"{copy}-1-{number:04} {example.text}\n")
        (chapter / f"{copy}-1.trans.txt").write_text("".join(lines))
    return copies * once


def ours(folder: Path, corpus: Path, workers: int | None, *command: str) -> Measured:
    measure(folder.parent, "mmflow", "init", folder)
    dataset = {"corpus": "librispeech", "path": corpus, "workers": workers}
    return measure(make_project(folder, datasets={"d": dataset}), *command)


def batches(shards: Path, hours: int, seconds: float) -> None:
    """As float32 features, and on our side with their spelt transcripts."""
    data, config = Dataset.open(shards), Ctc.Config()
    rows = np.arange(len(data))
    model = Ctc(config, Ctc.survey(config, data, rows))

    def epoch() -> None:
        for batch in plan_epoch(model.lengths(data, rows), BATCH_SIZE, 0, 0):
            (model.inputs(data, batch) | model.targets(data, batch))["features"].float()

    def loader(workers: int) -> float:
        size = BATCH_SIZE * seconds / len(data)
        done = measure(Path.cwd(), sys.executable, PEER, "load", f"numpy{hours}", workers, size)
        return float(done.output.split()[-1])

    peers = {"lhotse's loader": min(loader(0), loader(CORES))}
    record("Shards to padded batches", "Python", f"{hours} h", timed(epoch), peers)


def main(scratch: Path) -> None:
    for hours in HOURS:
        seconds, peers = repeat_corpus(corpus := scratch / f"corpus{hours}", hours), {}
        for storage in "lilcom", "numpy":
            (out := scratch / f"{storage}{hours}").mkdir()
            done = measure(scratch, sys.executable, PEER, "extract", corpus, out, CORES, storage)
            peers[f"lhotse, {storage}"] = done.seconds
        for number, (interface, workers, command) in enumerate(INTERFACES):
            done = ours(project := scratch / f"{hours}-{number}", corpus, workers, *command)
            note = f"{peers['lhotse, lilcom'] / done.seconds:.1f}x its default" * (hours > 2)
            record("Audio to shards", interface, f"{hours} h", done, peers, note)
        batches(project / "data" / "shards" / "d", hours, seconds)


if __name__ == "__main__":
    with scratch_folder() as folder:
        main(folder)
