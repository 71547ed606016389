import os
import pickle
from collections import Counter

import numpy as np
import pytest

from mmflow import MmflowError
from mmflow.data.corpora.cifar10 import Cifar10
from mmflow.data.corpora.conll import Conll, ConllU
from mmflow.data.corpora.folders import Folders
from mmflow.data.corpora.fsdd import Fsdd
from mmflow.data.corpora.labelled_text import LabelledText
from mmflow.data.corpora.manifest import Manifest
from mmflow.data.corpora.ucr import Ucr


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def fields(reader, path, *names):
    used = (example for example in reader.examples(path) if not example.skipped)
    return [tuple(getattr(example, name) for name in names) for example in used]


def test_class_folders(tmp_path):
    names = [
        "Train/cat/ann_1.JPG",
        "Train/cat/._ann_1.JPG",
        "Train/dog/x/bob_2.png",
        "test/cat/cy_1.png",
        "test/cat/a.wav",
        "LICENSE",
    ]
    write(tmp_path, dict.fromkeys(names, ""))
    found = fields(Folders(group_pattern=r"([a-z]+)_\d"), tmp_path, "label", "group", "split")
    assert found == [("cat", "ann", "train"), ("dog", "bob", "train"), ("cat", "cy", "test")]
    assert [own.id for own in Folders().examples(tmp_path) if own.skipped] == ["test/cat/a.wav"]
    assert fields(Folders(), tmp_path / "Train", "label", "split") == [("cat", None), ("dog", None)]
    assert fields(Folders().asked_for(["audio"]), tmp_path, "id") == [("test/cat/a.wav",)]
    assert fields(Folders().asked_for(["video"]), tmp_path, "id") == [("Train/dog/x",)]
    with pytest.raises(MmflowError, match="no class folders with video files"):
        fields(Folders().asked_for(["video"]), tmp_path / "test")
    with pytest.raises(MmflowError, match="extra lies beside split folders"):
        fields(Folders(), write(tmp_path, {"extra/a.png": ""}))


@pytest.mark.parametrize("edition", ["binary", 2, 4, 5])
def test_cifar_batches(tmp_path, edition):
    pixels = np.random.default_rng(0).integers(256, size=(2, 3072), dtype=np.uint8)
    if edition == "binary":
        files = {"test_batch.bin": np.hstack([np.uint8([[3], [9]]), pixels]).tobytes()}
    else:
        files = {"py/test_batch": pickle.dumps({b"data": pixels, b"labels": [3, 9]}, edition)}
    first, second = Cifar10().examples(write(tmp_path, files))
    assert (first.label, second.label, first.split) == ("cat", "truck", "test")
    assert list(second.media["image"][1, 2]) == list(pixels[1, 34::1024])


def test_a_cifar_pickle_runs_nothing(tmp_path):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(MmflowError, match=r"data_batch_1 is no CIFAR-10 batch.*mkdir"):
        fields(Cifar10(), write(tmp_path, {"data_batch_1": pickle.dumps(Call())}))
    assert not (tmp_path / "ran").exists()


def test_labelled_text(tmp_path):
    content = '\ufeffText\tLabel\r\n"Odd\x85 one\t1\r\n\r\n\t\r\nwith\ta tab \t 0\t\r\n'
    write(tmp_path, {"train.txt": content, "README.txt": "About"})
    expected = [('"Odd\x85 one', "1", "train"), ("with\ta tab", "0", "train")]
    assert fields(LabelledText(), tmp_path, "text", "label", "split") == expected
    with pytest.raises(MmflowError, match=r"a\.txt, line 2 has no tab"):
        fields(LabelledText(), write(tmp_path, {"a.txt": "a\t1\nb,0\n"}))


def test_conll(tmp_path):
    content = "-DOCSTART- -X- O\n\nEU NNP B-ORG\n#tag NN O\n\t\n\n"
    content += "# id = 2\nNew York\tNNP\tB-LOC\r\n#\tSYM\tO"
    found = fields(
        Conll(), write(tmp_path, {"eng.testa": content}), "text", "tags", "group", "split"
    )
    assert found == [
        ("EU #tag", ["B-ORG", "O"], "eng.testa:1", "validation"),
        ("New_York #", ["B-LOC", "O"], "eng.testa:1", "validation"),
    ]
    assert fields(Conll(tag_column=1), tmp_path, "tags")[0] == (["NNP", "NN"],)
    with pytest.raises(MmflowError, match="line 2 lacks a word or its tag"):
        fields(Conll(), write(tmp_path, {"a.txt": "a O\nb\n"}))


def test_conllu_skips_ranges_and_empty_nodes(tmp_path):
    rows = [("1-2", "don't", "_"), ("1", "do", "AUX"), ("2", "n't", "PART"), ("2.1", "go", "VERB")]
    content = "# newdoc id = a\n" + "".join(
        f"{n}\t{w}\t_\t{t}" + "\t_" * 6 + "\n" for n, w, t in rows
    )
    assert fields(ConllU(), write(tmp_path, {"a.conllu": content}), "text", "tags") == [
        ("do n't", ["AUX", "PART"])
    ]


@pytest.mark.parametrize("row", ["2\t0.5\t-1", "2,0.5,-1,", "  2.0e+00  5e-01 -1", "2; 0.5; -1"])
def test_ucr(tmp_path, row):
    write(tmp_path, {"A/A_TRAIN.tsv": row + "\r\n\r\n", "B/B_TRAIN.tsv": "1\t1"})
    (example,) = Ucr(name="A").examples(tmp_path)
    assert (example.label, list(example.media["series"]), example.split) == (
        "2",
        [0.5, -1],
        "train",
    )
    with pytest.raises(MmflowError, match="Pick a set with `name`"):
        fields(Ucr(), tmp_path)


def test_decimal_commas_are_refused(tmp_path):
    with pytest.raises(MmflowError, match="line 1 is not a list of numbers with decimal points"):
        fields(Ucr(), write(tmp_path, {"A_TRAIN.tsv": "2\t0,5\t-1,5"}))


def test_manifests_of_other_modalities(tmp_path):
    write(
        tmp_path,
        {
            "a.csv": "file,caption,labels\na.png,hi,x | y\nb.png,,\n",
            "b.jsonl": '{"series": [1, 2.5], "label": ["y", 3]}',
            "c.tsv": "text\ttags\nto Rome\tO B-loc\n",
        },
    )
    reader = Manifest(label_separator="|").asked_for(["image", "text"])
    assert fields(reader, tmp_path / "a.csv", "id", "text", "labels") == [
        ("a.png", "hi", ["x", "y"]),
        ("b.png", "", []),
    ]
    (example,) = Manifest().asked_for(["series"]).examples(tmp_path / "b.jsonl")
    assert (list(example.media["series"]), example.labels) == ([1, 2.5], ["3", "y"])
    assert fields(Manifest().asked_for(["text"]), tmp_path / "c.tsv", "tags") == [(["O", "B-loc"],)]


@pytest.mark.parametrize(
    ("reader", "folder", "splits"),
    [
        (Cifar10, "cifar10", {"train": 8000, "test": 2000}),
        (Fsdd, "fsdd", {"train": 2700, "test": 300}),
        (LabelledText, "sentiment", {None: 3000}),
        (ConllU, "ud-ewt", {"validation": 2001, "test": 2077}),
        (Conll, "wnut17", {"train": 3394, "validation": 1009, "test": 1287}),
        (Ucr, "ucr/Trace", {"train": 100, "test": 100}),
    ],
)
def test_real_corpora(corpora, reader, folder, splits):
    examples = list(reader().examples(corpora / folder))
    assert Counter(example.split for example in examples) == splits
    assert len({example.id for example in examples}) == len(examples)
    assert all(e.label or len(e.tags) == len(e.text.split()) for e in examples)
