"""TIMIT, ARCTIC, Kaldi and lhotse."""

import gzip
import json

import pytest
from helpers import write_noise

from mmflow import MmflowError
from mmflow.data.corpora.arctic import Arctic
from mmflow.data.corpora.kaldi import Kaldi
from mmflow.data.corpora.lhotse import Lhotse
from mmflow.data.corpora.timit import Timit
from mmflow.data.shards import Dataset
from mmflow.stages.prepare import prepare


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.mark.parametrize("case", [str.upper, str.lower])
def test_timit_folds_its_phones_and_leaves_out_the_shared_sentences(tmp_path, case):
    texts = {
        "phn": "0 1600 h#\n1600 3200 ix\n3200 3300 q\n3300 4800 dcl\n",
        "txt": "0 4800 It, too.",
    }
    for name in "sa1", "si9":
        files = {
            case(f"test/dr1/fabc0/{name}.{end}"): texts.get(end, "") for end in (*texts, "wav")
        }
        write(tmp_path, files)
    shared, example = Timit().examples(tmp_path)
    assert shared.skipped
    assert (example.id, example.text) == ("test/dr1/fabc0/si9", "It, too.")
    assert (example.group, example.split, example.file().exists()) == ("fabc0", "test", True)
    assert [tuple(e.values()) for e in example.events] == [
        ("sil", 0),
        ("ih", 0.1),
        ("sil", 0.20625),
    ]
    assert [len(e.events) for e in Timit(fold=False, with_sa=True).examples(tmp_path)] == [4, 4]


def test_the_real_arctic(corpora):
    examples = list(Arctic().examples(corpora / "arctic"))
    assert len(examples) == 150
    assert examples[0].text == "Author of the danger trail, Philip Steels, etc."
    assert examples[0].events[2] == {"name": "ao", "seconds": 0.18075}
    assert examples[0].group is None


KALDI = {
    "wav.scp": "rec audio/a b.wav\r\n",
    "text": "\ufeffu1 héllo  there\nu2\n",
    "utt2spk": "u1 ann\nu2\tbob\n",
    "segments": "u1 rec 0.1 0.35\nu2 rec 0.5 -1\n",
}


def test_a_kaldi_directory_is_cut_into_its_segments(project, tmp_path):
    write_noise(tmp_path / "recipe/audio/a b.wav", seconds=1)
    write(tmp_path / "recipe/data/train_clean", KALDI)
    block = {"corpus": "kaldi", "path": "recipe/data"}
    prepare(project({"datasets": {"d": block}, "experiments": {}}), "d")
    table = Dataset.open(tmp_path / "data/shards/d").table
    assert table.select(["text", "group", "split", "seconds"]).to_pydict() == {
        "text": ["héllo  there", ""],
        "group": ["ann", "bob"],
        "split": ["train", "train"],
        "seconds": [0.25, 0.5],
    }


def test_kaldi_lists_a_text_without_its_recording_as_absent(tmp_path):
    write(tmp_path, KALDI | {"segments": "u1 rec 0 1"})
    files = {example.id: example.media["audio"].name for example in Kaldi().examples(tmp_path)}
    assert files["u2"] == "the recording of u2" != files["u1"]


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("wav.scp", "rec touch ran |", r"wav\.scp, line 1 holds a command.*never runs"),
        ("wav.scp", "rec all.ark:17", "an archive"),
        ("segments", "u1 rec 2 1\nu2 rec 0 1", "segments, line 1"),
        ("text", "u1 a\nu1 b", "line 2 repeats"),
    ],
)
def test_kaldi_refuses_with_the_reason(tmp_path, monkeypatch, file, text, message):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, KALDI | {file: text})
    with pytest.raises(MmflowError, match=message):
        list(Kaldi().examples(tmp_path))
    assert not (tmp_path / "ran").exists()


SOURCE = {"type": "file", "channels": [0], "source": "a.wav"}
RECORDING = {"id": "r", "sources": [SOURCE], "sampling_rate": 16_000, "duration": 9.0}
SUPERVISION = {
    "id": "s",
    "recording_id": "r",
    "start": 1,
    "duration": 2,
    "channel": 0,
    "text": "hi",
}


def test_lhotse_pairs_and_cuts_list_the_same(tmp_path):
    supervision = SUPERVISION | {"speaker": "ann", "alignment": {"phone": [["h", 1.5, 0.1, None]]}}
    cut = {"start": 0.25, "recording": RECORDING, "supervisions": [supervision | {"start": 0.75}]}
    write_noise(tmp_path / "a.wav")
    rows = {"pairs/x_recordings_dev": RECORDING, "pairs/x_supervisions_dev": supervision}
    for name, row in (rows | {"cuts/x_cuts_dev": cut}).items():
        (file := tmp_path / f"{name}.jsonl.gz").parent.mkdir(exist_ok=True)
        file.write_bytes(gzip.compress(json.dumps(row).encode()))
    (first,), (second,) = (Lhotse().examples(tmp_path / name) for name in ("pairs", "cuts"))
    assert first == second
    assert (first.file(), first.span, first.split) == (tmp_path / "a.wav", (1, 2), "validation")
    assert (first.text, first.group, first.events) == ("hi", "ann", [{"name": "h", "seconds": 0.5}])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sources": [SOURCE | {"type": "command"}]}, "never runs or fetches"),
        ({"transforms": [{"name": "Speed"}]}, "perturbed"),
        ({"sources": None}, "is no supervision or cut"),
    ],
)
def test_lhotse_refuses_what_it_would_get_wrong(tmp_path, change, message):
    cut = {"recording": RECORDING | change, "supervisions": [SUPERVISION]}
    (tmp_path / "cuts.jsonl").write_text(json.dumps(cut))
    with pytest.raises(MmflowError, match=rf"cuts\.jsonl, line 1 .*{message}"):
        list(Lhotse().examples(tmp_path))
