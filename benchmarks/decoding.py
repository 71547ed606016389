"""wav2vec2 beside the transformers library, then beam search beside pyctcdecode and flashlight.

The language model's text overlaps these utterances, so it shows speed, and no gain in WER.
"""

import json
import subprocess
import sys
from pathlib import Path

import jiwer
import numpy as np
import torch
import transformers
from measure import CHECKOUT, corpora, each, make_project, record, scratch_folder

from mmflow.config.experiments import parse_experiment
from mmflow.config.project import Project
from mmflow.data.shards import Dataset
from mmflow.evaluation.splits import Fold
from mmflow.stages.prepare import prepare
from mmflow.tasks.speech.decoding.decoder import Decoder, survey_decoder
from mmflow.tasks.speech.decoding.settings import DecoderSettings
from mmflow.tasks.speech.task import Speech
from mmflow.training.model import Run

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
    make_project(Path.cwd(), datasets={"d": block}, experiments={"e": experiment})
    prepare(project := Project(), "d")
    # Without a split, which would refuse to test wav2vec2 on the speakers that it was trained on.
    plan, data = parse_experiment(project, "e").models[0], Dataset.open(project.shards / "d")
    config = plan.candidates[0].config
    model = plan.kind(config, plan.kind.survey(config, data, rows := np.arange(len(data))))
    model.fit(data, Fold(0, rows, rows[:0], rows[:0]), Run(Speech(), Path.cwd(), 0))
    return model.eval(), data


def wer(said, heard):
    return f"{jiwer.wer([text.lower() for text in said], [text.lower() for text in heard]):.2%}"


def networks(model, data, said):
    rows = range(len(data))
    ours = each(lambda row: model.emissions_of(data, row), rows)
    processor = transformers.AutoProcessor.from_pretrained(model.config.name)
    network = transformers.AutoModelForCTC.from_pretrained(model.config.name)

    @torch.inference_mode()
    def plain(row):
        inputs = processor(data.arrays("audio")[row], sampling_rate=16_000, return_tensors="pt")
        return processor.decode(network(**inputs).logits[0].argmax(dim=1))

    theirs, heard = (
        each(plain, rows),
        [model.transcribe(log_probs)["text"] for log_probs in ours.output],
    )
    peers, note = (
        {"transformers": theirs.seconds},
        f"{wer(said, heard)} v {wer(said, theirs.output)}",
    )
    record("Transcribing, `wav2vec2`", "Python", "11 min", ours, peers, f"WER {note}")
    return ours.output


def searches(given, units, outputs, said):
    """pyctcdecode allows unknown words, and flashlight does not; we do as each does."""
    np.savez("outputs.npz", *outputs)
    for peer, feature in ("pyctcdecode", "Beam search"), ("flashlight", "Beam search, lexicon"):
        files = {"lm": LM} | ({"lexicon": Path("lexicon")} if peer == "flashlight" else {})
        settings = DecoderSettings(**SEARCH, **files)
        decoder = Decoder(settings, units, facts := survey_decoder(settings, units, []))
        Path("lexicon").write_text("".join(f"{word} -\n" for word in facts["decoder"]["words"]))
        ours = each(lambda log_probs, d=decoder: d.best(log_probs, **SCORING)[0][0], outputs)
        # Of flashlight's settings, 3 units a frame is the fastest that still decodes.
        job = {"peer": peer, "lm": str(LM), "outputs": "outputs.npz", "units": 3}
        job |= SEARCH | SCORING | {"symbols": units.symbols, "words": facts["decoder"]["words"]}
        Path("job.json").write_text(json.dumps(job))
        command = [sys.executable, CHECKOUT / "benchmarks/decoder_peers.py", "job.json"]
        done = json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))
        note = f"WER {wer(said, ours.output)} v {wer(said, done['texts'])}"
        record(feature, "Python", given, ours, {peer: done["seconds"]}, note)


if __name__ == "__main__":
    with scratch_folder():
        model, data = pretrained("librispeech", "librispeech")
        outputs = networks(model, data, said := data.values("text"))
        searches("sure outputs", model.units, outputs, said)
        random = np.random.default_rng(0)
        noisy = (
            torch.tensor(0.4 * log_probs + random.normal(0, 1, log_probs.shape))
            for log_probs in outputs
        )
        noisy = [log_probs.float().log_softmax(dim=1).numpy() for log_probs in noisy]
        searches("noisy outputs", model.units, noisy, said)
