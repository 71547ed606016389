"""pyctcdecode and flashlight on the outputs that decoding.py has stored. Runs in .venv-peers."""

import json
import math
import sys
from pathlib import Path

import numpy as np
import pyctcdecode
from flashlight.lib.text import decoder as flashlight
from flashlight.lib.text.decoder.kenlm import KenLM
from flashlight.lib.text.dictionary import Dictionary
from measure import each


def with_pyctcdecode(job):
    units = ["", *job["symbols"]]
    options = {
        "alpha": job["weight"],
        "beta": job["bonus"],
        "unk_score_offset": -5 / math.log(10) / job["weight"],
    }
    decoder = pyctcdecode.build_ctcdecoder(units, job["lm"], **options)
    limits = {"beam_prune_logp": -job["threshold"], "token_min_logp": -job["unit_threshold"]}
    return lambda outputs: decoder.decode(outputs, job["beam"], **limits)


def with_flashlight(job):
    """It has no threshold for units, so it is given their count instead."""
    numbers = {symbol: number for number, symbol in enumerate(job["symbols"], start=1)}
    words = Dictionary([*job["words"], "<unk>"])
    model, space = KenLM(job["lm"], words), numbers[" "]
    trie, start = flashlight.Trie(len(numbers) + 1, space), model.start(False)
    for number, word in enumerate(job["words"]):
        trie.insert([*map(numbers.get, word), space], number, model.score(start, number)[1])
    trie.smear(flashlight.SmearingMode.MAX)
    options = flashlight.LexiconDecoderOptions(
        *(job["beam"], job["units"], job["threshold"], job["weight"] * math.log(10), job["bonus"]),
        *(-math.inf, 0, False, flashlight.CriterionType.CTC),
    )
    decoder = flashlight.LexiconDecoder(
        options, trie, model, space, 0, len(job["words"]), [], False
    )

    def decode(outputs):
        best = decoder.decode(outputs.ctypes.data, *outputs.shape)[0]
        return " ".join(job["words"][word] for word in best.words if word >= 0)

    return decode


if __name__ == "__main__":
    job = json.loads(Path(sys.argv[1]).read_text())
    decode, outputs = globals()[f"with_{job['peer']}"](job), list(np.load(job["outputs"]).values())
    done = each(decode, outputs)
    print(json.dumps({"seconds": done.seconds, "texts": done.output}))
