"""Raw audio to shards, and shards to padded batches, beside lhotse on the same cores.

The corpus is $MMFLOW_CORPORA/librispeech, repeated under new speaker names. A first build decodes
every file, repeated or not. A steady rate is the extra audio of the large corpus over the extra
time that it takes, which leaves out start-up.
"""

import json
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile
from measure import CORES, PEERS, Measured, corpora, measure

from mmflow.data.corpora.librispeech import LibriSpeech
from mmflow.data.shards import Dataset
from mmflow.tasks.speech import Ctc
from mmflow.training.batches import plan_epoch

HOURS = (2, 20)
BATCH_SIZE = 16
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
    dataset = {"corpus": "librispeech", "path": str(corpus), "workers": workers}
    (folder / "params.yaml").write_text(json.dumps({"datasets": {"d": dataset}}))
    return measure(folder, *command)


def our_epoch(shards: Path) -> float:
    """Seconds for the second of two epochs, as float32 features with their spelt transcripts."""
    data, config = Dataset.open(shards), Ctc.Config()
    rows = np.arange(len(data))
    model = Ctc(config, Ctc.survey(config, data, rows))
    for epoch in range(2):
        start = time.perf_counter()
        for batch in plan_epoch(model.lengths(data, rows), BATCH_SIZE, 0, epoch):
            (model.inputs(data, batch) | model.targets(data, batch))["features"].float()
    return time.perf_counter() - start


def main(scratch: Path) -> None:
    audio, runs = [], {}
    for hours in HOURS:
        audio.append(repeat_corpus(corpus := scratch / f"corpus{hours}", hours))
        for name, workers, command in [
            ("mmflow prepare", None, ["mmflow", "prepare", "d"]),
            ("mmflow prepare, on Ray Data", CORES, ["mmflow", "prepare", "d"]),
            ("dvc repro", None, ["dvc", "repro", "prepare@d"]),
        ]:
            project = scratch / f"{name}{hours}"
            runs.setdefault(name, []).append(ours(project, corpus, workers, *command))
        for storage in "lilcom", "numpy":
            (out := scratch / f"{storage}{hours}").mkdir()
            run = measure(scratch, PEERS, PEER, "extract", corpus, out, CORES, storage)
            runs.setdefault(f"lhotse, {storage}", []).append(run)

    print(f"Audio to 80-band log-mel on {CORES} cores\n")
    print("| | 2 h | 20 h | Steady rate | Peak memory, 2 h | 20 h |\n|---|---|---|---|---|---|")
    for name, (small, large) in runs.items():
        extra = large.seconds - small.seconds
        if name.startswith("lhotse"):  # its own clock, which spares it the listing too
            extra = float(large.output.split()[-1]) - float(small.output.split()[-1])
        print(
            f"| {name} | {small.seconds:.1f} s | {large.seconds:.1f} s "
            f"| {(audio[1] - audio[0]) / extra:,.0f}x | {small.peak_mb:.0f} MB "
            f"| {large.peak_mb:.0f} MB |"
        )

    shards = project / "data" / "shards" / "d"
    epochs = {"mmflow": our_epoch(shards)}
    batch_seconds = BATCH_SIZE * audio[1] / len(Dataset.open(shards))
    for storage in "lilcom", "numpy":
        for workers in 0, CORES:
            out = scratch / f"{storage}{HOURS[1]}"
            output = measure(scratch, PEERS, PEER, "load", out, workers, batch_seconds).output
            epochs[f"lhotse, {storage}, {workers} workers"] = float(output.split()[-1])
    print("\nFeatures to padded batches\n\n| | An epoch of 20 h | Rate |\n|---|---|---|")
    for name, seconds in epochs.items():
        print(f"| {name} | {seconds:.2f} s | {audio[1] / seconds:,.0f}x |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
