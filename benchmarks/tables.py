"""Segments of a long MP3, Parquet files with embedded audio, and a table of a million rows.

The sound is $MMFLOW_CORPORA/librispeech, repeated. No two embedded files are the same.
"""

import io
import itertools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile
from measure import CORES, Measured, corpora, make_project, measure, record, scratch_folder

from mmflow.data.corpora.librispeech import LibriSpeech

RATE = 16_000
MINUTES, SEGMENTS = 40, 1_000
HOURS = (2, 20)
ROWS = (100_000, 1_000_000)
PEER = Path(__file__).with_name("datasets_peer.py")


def utterances() -> list[tuple[np.ndarray, str]]:
    examples = LibriSpeech().examples(corpora() / "librispeech")
    return [
        (soundfile.read(example.media["audio"], dtype="int16")[0], example.text)
        for example in examples
    ]


def command(folder: Path, name: str, **dataset: object) -> Measured:
    make_project(folder, datasets={"d": {"corpus": "manifest"} | dataset})
    return measure(folder, "mmflow", name, *["d"] * (name == "prepare"))


def segments(scratch: Path) -> None:
    samples = np.resize(
        np.concatenate([utterance for utterance, _ in utterances()]), MINUTES * 60 * RATE
    )
    encode = f"ffmpeg -v error -f s16le -ar {RATE} -i - -ar 44100 -b:a 128k".split()
    subprocess.run([*encode, scratch / "talk.mp3"], input=samples.tobytes(), check=True)
    step = MINUTES * 60 / SEGMENTS
    rows = (f"talk.mp3,{n * step:.2f},{(n + 1) * step:.2f}\n" for n in range(SEGMENTS))
    (scratch / "segments.csv").write_text("audio,start,end\n" + "".join(rows))
    (scratch / "whole.csv").write_text("audio\ntalk.mp3\n")
    features = {"audio": {"max_seconds": 2 * MINUTES * 60}}
    whole, cut = (
        command(scratch / name, "prepare", path=scratch / f"{name}.csv", features=features)
        for name in ("whole", "segments")
    )
    given = f"{SEGMENTS:,} of {MINUTES} minutes"
    record("Segments of an MP3 to shards", "CLI", given, cut, {"the file whole": whole.seconds})


def write_parquet(folder: Path, hours: int) -> None:
    """An hour to a file, in row groups of 100, as `datasets` writes audio."""
    folder.mkdir()
    sounds, number = itertools.cycle(utterances()), 0
    for hour in range(hours):
        rows, size = [], 0
        while size < 3_600 * RATE:
            samples, text = next(sounds)
            number, size = number + 1, size + len(samples)
            soundfile.write(file := io.BytesIO(), np.roll(samples, number), RATE, format="FLAC")
            rows.append(
                {"audio": {"bytes": file.getvalue(), "path": f"{number}.flac"}, "text": text}
            )
        name = f"train-{hour:05}-of-{hours:05}.parquet"
        pq.write_table(pa.Table.from_pylist(rows), folder / name, row_group_size=100)


def embedded(scratch: Path, hours: int) -> None:
    write_parquet(corpus := scratch / "corpus", hours)
    peers = {}
    for decoder in "torchcodec", "soundfile":
        done = measure(scratch, sys.executable, PEER, corpus, scratch / decoder, CORES, decoder)
        peers[f"datasets.map, {decoder}"] = done.seconds
    ours = command(scratch / "project", "prepare", path=corpus)
    default = peers["datasets.map, torchcodec"] / ours.seconds
    note = f"{hours} h: {default:.1f}x its default, in {ours.peak_mb:.0f} MB"
    record("Parquet audio to shards", "CLI", f"{hours} h", ours, peers, note)


def long_table(scratch: Path, size: int) -> None:
    """`check` lists a table, and opens none of its files."""
    rows = (f"{n // 500}/{n}.wav,some words of row {n},{n // 500},{n % 7}\n" for n in range(size))
    (table := scratch / "list.csv").write_text("audio,text,speaker,room\n" + "".join(rows))
    ours = command(scratch / "project", "check", path=table)
    record("Listing a table (`check`)", "CLI", f"{size:,} rows", ours)


if __name__ == "__main__":
    with scratch_folder() as folder:
        segments(folder)
    for benchmark, sizes in (embedded, HOURS), (long_table, ROWS):
        for size in sizes:
            with scratch_folder() as folder:
                benchmark(folder, size)
