"""Greedy transcripts of the test rows of list.csv, which go into texts.json.

python whisper_peers.py transformers|faster-whisper MODEL LANGUAGE
python whisper_peers.py convert MODEL      for faster-whisper, which is not timed

Both get batches of clips of similar length, and the precision that mmflow takes on this machine.
"""

import csv
import itertools
import json
import os
import sys
from pathlib import Path

import av
import numpy as np

BATCH = 16
HAS_BFLOAT16 = "avx512_bf16" in Path("/proc/cpuinfo").read_text()


def decode(file: str) -> np.ndarray:
    resampler = av.AudioResampler("flt", "mono", 16_000)
    with av.open(file) as container:
        frames = [part for frame in container.decode(audio=0) for part in resampler.resample(frame)]
    return np.concatenate([frame.to_ndarray()[0] for frame in frames])


def with_transformers(name: str, language: str):
    import torch
    import transformers

    precision = torch.bfloat16 if HAS_BFLOAT16 else torch.float32
    processor = transformers.AutoProcessor.from_pretrained(name)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name, dtype=precision)

    def transcribe(clips: list[np.ndarray]) -> list[str]:
        bands = processor(clips, sampling_rate=16_000, return_tensors="pt").input_features
        tokens = model.generate(bands.to(precision), language=language, task="transcribe")
        return processor.batch_decode(tokens, skip_special_tokens=True)

    return transcribe


def with_faster_whisper(name: str, language: str):
    """Its CPU engine has no bfloat16. These are the calls that its own batched pipeline makes.

    That fills a window with zeros in place of silence's features, which adds to its errors.
    So here the clips are filled up with silence first.
    """
    import faster_whisper
    from faster_whisper.audio import pad_or_trim
    from faster_whisper.tokenizer import Tokenizer

    cores = len(os.sched_getaffinity(0))
    model = faster_whisper.WhisperModel(
        "converted", "cpu", compute_type="float32", cpu_threads=cores
    )
    tokenizer = Tokenizer(model.hf_tokenizer, True, task="transcribe", language=language)
    prompt = model.get_prompt(tokenizer, [], without_timestamps=True)

    def transcribe(clips: list[np.ndarray]) -> list[str]:
        filled = (np.pad(clip, (0, max(30 * 16_000 - len(clip), 0))) for clip in clips)
        bands = np.stack([pad_or_trim(model.feature_extractor(clip)[..., :-1]) for clip in filled])
        found = model.model.generate(model.encode(bands), [prompt] * len(clips), beam_size=1)
        return [tokenizer.decode(each.sequences_ids[0]) for each in found]

    return transcribe


if __name__ == "__main__":
    peer, *arguments = sys.argv[1:]
    if peer == "convert":
        from ctranslate2.converters import TransformersConverter

        copied = ["tokenizer.json", "preprocessor_config.json"]
        TransformersConverter(arguments[0], copy_files=copied).convert("converted")
        sys.exit()
    transcribe = (with_transformers if peer == "transformers" else with_faster_whisper)(*arguments)
    with open("list.csv") as table:
        clips = [decode(row["audio"]) for row in csv.DictReader(table) if row["split"] == "test"]
    texts = {}
    for batch in itertools.batched(np.argsort(list(map(len, clips))).tolist(), BATCH):
        texts |= dict(zip(batch, transcribe([clips[row] for row in batch]), strict=True))
    Path("texts.json").write_text(json.dumps([texts[row] for row in range(len(clips))]))
