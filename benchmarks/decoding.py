"""wav2vec2 beside the transformers library, then beam search beside pyctcdecode and flashlight.

The language model's text overlaps these utterances, so it shows speed, and no gain in WER.
"""

import contextlib
import json
import subprocess
import tempfile
import time
from pathlib import Path

import jiwer
import numpy as np
import torch
import transformers
from measure import CHECKOUT, PEERS, corpora

from mmflow.config.experiments import parse_experiment
from mmflow.config.project import Project
from mmflow.config.schedule import Schedule
from mmflow.stages.prepare import prepare
from mmflow.tasks.speech.decoding.decoder import Decoder, survey_decoder
from mmflow.tasks.speech.decoding.settings import DecoderSettings
from mmflow.training.fit import new_model

LM = corpora() / "lm-lexicon/mfa/test_lm.arpa"
SEARCH = {"beam": 100, "threshold": 10, "unit_threshold": 5}  # pyctcdecode's defaults
SCORING = {"weight": 0.5, "bonus": 1.0}


def pretrained(corpus: str, folder: str):
    """wav2vec2 as it is, and the shards of a corpus."""
    block = {
        "corpus": corpus,
        "path": str(corpora() / folder),
        "features": {"audio": {"kind": "waveform"}},
    }
    experiment = {"dataset": "d", "task": "speech", "models": {"wav2vec2": {}}}
    experiment["split"] = {"grouped": False}
    Path("params.yaml").write_text(
        json.dumps({"datasets": {"d": block}, "experiments": {"e": experiment}})
    )
    prepare(project := Project(), "d")
    schedule = Schedule(parse_experiment(project, "e"))
    plan = schedule.plan.models[0]
    return new_model(schedule.finals(plan)[0], plan.kind, schedule.data).eval(), schedule.data


def timed(work, inputs):
    work(inputs[0])
    start = time.perf_counter()
    return list(map(work, inputs)), time.perf_counter() - start


def show(name, said, heard, seconds, ours=None):
    wer = jiwer.wer([text.lower() for text in said], [text.lower() for text in heard])
    print(
        f"{name}: WER {wer:.2%}, {seconds:.3f} s"
        + (f", {seconds / ours:.1f}x ours" if ours else "")
    )


def networks(model, data, said):
    rows = range(len(data))
    outputs, ours = timed(lambda row: model.hear(data, row), rows)
    show("mmflow", said, [model.transcribe(own)["text"] for own in outputs], ours)
    processor = transformers.AutoProcessor.from_pretrained(model.config.name)
    network = transformers.AutoModelForCTC.from_pretrained(model.config.name)

    @torch.inference_mode()
    def theirs(row):
        inputs = processor(data.arrays("audio")[row], sampling_rate=16_000, return_tensors="pt")
        return processor.decode(network(**inputs).logits[0].argmax(dim=1))

    show("transformers, float32", said, *timed(theirs, rows), ours)
    return outputs


def searches(units, outputs, said):
    """pyctcdecode allows unknown words, and flashlight does not; we do as each does."""
    np.savez("outputs.npz", *outputs)
    for peer, counts in ("pyctcdecode", [0]), ("flashlight", [3, 8]):
        files = {"lm": LM} | ({"lexicon": Path("lexicon")} if peer == "flashlight" else {})
        settings = DecoderSettings(**SEARCH, **files)
        decoder = Decoder(settings, units, facts := survey_decoder(settings, units, []))
        Path("lexicon").write_text("".join(f"{word} -\n" for word in facts["decoder"]["words"]))
        texts, ours = timed(lambda own, d=decoder: d.best(own, **SCORING)[0][0], outputs)
        show("  mmflow", said, texts, ours)
        for count in counts:
            job = {"peer": peer, "lm": str(LM), "outputs": "outputs.npz", "units": count}
            job |= SEARCH | SCORING | {"symbols": units.symbols, "words": facts["decoder"]["words"]}
            Path("job.json").write_text(json.dumps(job))
            command = [PEERS, CHECKOUT / "benchmarks/decoder_peers.py", "job.json"]
            done = json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))
            show(
                f"  {peer}{f', {count} units' * bool(count)}",
                said,
                done["texts"],
                done["seconds"],
                ours,
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        model, data = pretrained("librispeech", "librispeech")
        outputs = networks(model, data, said := data.values("text"))
        print("Sure outputs:")
        searches(model.units, outputs, said)
        print("With noise on the logits, as from a weak model:")
        random = np.random.default_rng(0)
        noisy = (torch.tensor(0.4 * own + random.normal(0, 1, own.shape)) for own in outputs)
        searches(model.units, [own.float().log_softmax(dim=1).numpy() for own in noisy], said)
