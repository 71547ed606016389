"""What must hold for any input. The draws are the same in every run."""

import copy
import csv
import json
import tempfile
from contextlib import chdir, contextmanager, suppress
from pathlib import Path

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pyarrow as pa
import pytest
import ruamel.yaml
from helpers import CHECKOUT, listed_dataset, make_project
from hypothesis import given
from hypothesis.extra.numpy import arrays

from mmflow import MmflowError
from mmflow.commands.check import check
from mmflow.config.project import Project
from mmflow.core.code import load_class
from mmflow.data.corpora import READERS, Reader
from mmflow.data.events import read_events
from mmflow.data.json_lists import read_json_list
from mmflow.data.shards import (
    LISTED_COLUMNS,
    Dataset,
    by_bytes,
    read_shard,
    schema_of,
    to_batch,
    write_shard,
)
from mmflow.data.tables import read_table
from mmflow.evaluation.splits import SplitSettings, Splitter
from mmflow.tasks.speech.decoding.ngrams import build, read_arpa
from mmflow.tasks.speech.text import read_lexicon
from mmflow.training.sampler import plan_bundled, plan_epoch, plan_inference, steps_per_epoch

CELLS = st.text("ab é語=,;|'\"", min_size=1, max_size=8).map(str.strip).filter(bool)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 3) | st.sampled_from([0.5, 1e30]) | CELLS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(CELLS, inner, max_size=2),
    max_leaves=3,
)
QUESTION = {"question": "Why?", "answer": "no", "image_filename": "a.png", "question_index": 0}
QUESTION["program"] = [{"function": "scene", "inputs": [], "value_inputs": []}]
SOURCE = {"type": "file", "channels": [0], "source": "a.wav"}
CUT = {"start": 0, "recording": {"duration": 2, "sources": [SOURCE]}}
CUT["supervisions"] = [{"id": "a", "start": 0, "duration": 1, "text": "hi"}]
# A sound sample of each format that people type or save.
SAMPLES = {
    "arctic": {"etc/txt.done.data": '( a "Hi." )\n', "lab/a.lab": "#\n0.2 125 pau\n0.4 125 h\n"},
    "clevr": {"CLEVR_train_questions.json": json.dumps({"questions": [QUESTION]})},
    "conll": {"train.txt": "-DOCSTART-\n\nHi\tO\nAnn\tB-PER\n"},
    "conllu": {"a.conllu": "# newdoc\n1\tHi\t_\tX\t_\t_\t0\troot\t_\t_\n"},
    "flickr8k": {"Flickr8k.token.txt": "a.jpg#0\tA dog\n", "Flickr_8k.testImages.txt": "a.jpg\n"},
    "greatest_hits": {"a_times.txt": "1.5 wood hit static\n2 None\n", "train.txt": "a\n"},
    "grid": {"s1/a.mpg": "x", "alignments/s1/a.align": "0 100 sil\n100 200 bin\n"},
    "kaldi": {
        "wav.scp": "r a.wav\n",
        "text": "u hi\n",
        "segments": "u r 0 1\n",
        "utt2spk": "u s\n",
    },
    "labelled_text": {"a.txt": "Good\t1\nBad\t0\n"},
    "lhotse": {"cuts.jsonl": json.dumps(CUT)},
    "librispeech": {"dev/1/2/1-2.trans.txt": "1-2-0 HI THERE\n"},
    "manifest": {"a.csv": "audio,text,offset,duration,split\na.wav,hi,0.5,1,train\n"},
    "music": {"frames/x": "x", "train.csv": "./audio/cello/a.mp3,./frames/cello/a.mp4,9\n"},
    "sphinx": {"etc/a_train.fileids": "s/a\n", "etc/a_train.transcription": "<s> HI </s> (a)\n"},
    "subtitles": {"a.wav": "x", "a.srt": "1\n00:00:01,000 --> 00:00:02,500\nHi\n"},
    "timit": {"train/d/s/si1.phn": "0 90 h#\n90 200 ay\n", "train/d/s/si1.txt": "0 200 Hi.\n"},
    "ucr": {"A_TRAIN.tsv": "1\t0.5\t-2e-1\n2\t0.1\t0.2\n"},
    "voxceleb": {"id1/a.mp4": "x", "meta.csv": "speaker,hair\nid1,long\n"},
    "events": {"a.events.csv": "event,seconds\nlift,0.8\npour,2\n"},
    "lexicon": {"a.dic": "HI HH AY1\nHI(2) HH IY\n"},
    "arpa": {"a.lm": "\\data\\\nngram 1=2\n\\1-grams:\n-1 </s>\n-0.5 hi -0.1\n\\end\\\n"},
}
SLIPS = ["", " ", "\t", "\n", "\n\n", ",", ";", '"', "(", ")", "-", ".", "/", "\\", "\0", "é", "²"]
SLIPS += ["nan", "1e999", "9" * 30, "null", "[]", "{}", "x" * 300]


@contextmanager
def folder_with(files):
    with tempfile.TemporaryDirectory(" é") as folder:
        for name, text in files.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_text(text, newline="")
        yield Path(folder)


def read(kind, folder):
    if kind not in READERS:
        return {
            "events": lambda: read_events(folder / "a.mp4"),
            "lexicon": lambda: read_lexicon(folder / "a.dic"),
            "arpa": lambda: build(read_arpa(folder / "a.lm"), "a.lm")[0],
        }[kind]()
    reader = load_class(READERS[kind], Reader)()
    if files := reader.annotations(folder).get("questions"):
        return list(reader.questions(folder, files[0]))
    return list(reader.examples(folder))


@pytest.mark.parametrize("kind", SAMPLES)
def test_a_file_from_windows_reads_as_a_clean_one(kind):
    saved = {n: "\ufeff" + f"{text}\n\n".replace("\n", "\r\n") for n, text in SAMPLES[kind].items()}
    found = []
    for files in SAMPLES[kind], saved:
        with folder_with(files) as folder:
            found.append(repr(read(kind, folder)).replace(str(folder), ""))
    assert found[0] not in ("[]", "{}")
    assert found[0] == found[1]


@pytest.mark.parametrize("kind", SAMPLES)
@given(data=st.data())
def test_a_slip_of_the_hand_is_read_or_refused_by_name(kind, data):
    name, text = data.draw(st.sampled_from(sorted(SAMPLES[kind].items())))
    at, lost = data.draw(st.integers(0, len(text))), data.draw(st.sampled_from([0, 1, 3, 999]))
    slipped = text[:at] + data.draw(st.sampled_from(SLIPS)) + text[at + lost :]
    with folder_with(SAMPLES[kind] | {name: slipped}) as folder:
        try:
            read(kind, folder)
            message = None
        except MmflowError as error:
            message = str(error)
    assert message is None or str(folder) in message or "a.lm" in message


@given(
    rows=st.lists(st.tuples(CELLS, CELLS), max_size=5),
    separator=st.sampled_from(",;|\t"),
    ending=st.sampled_from(["\n", "\r\n"]),
    title=st.sampled_from([[], [["My corpus"], []]]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_a_table_reads_as_it_was_saved(rows, separator, ending, title, quoting):
    with folder_with({}) as folder:
        with (folder / "a.csv").open("w", newline="", encoding="utf-8-sig") as file:
            writer = csv.writer(file, delimiter=separator, lineterminator=ending, quoting=quoting)
            writer.writerows([*title, ("Audio", "TEXT"), *rows])
        found = read_table(folder / "a.csv", ["audio", "text"])
        assert [(row["audio"], row["text"]) for _, row in found] == rows


@given(st.lists(st.dictionaries(CELLS, JSON), max_size=4), JSON, st.sampled_from([None, 1]))
def test_a_streamed_json_list_is_the_parsed_one(items, before, indent):
    text = json.dumps({"info": before, "items": items}, indent=indent)
    with folder_with({"a.json": text}) as folder:
        assert list(read_json_list(folder / "a.json", "items")) == items


def places_in(block, path=()):
    for key, value in block.items() if isinstance(block, dict) else ():
        yield (*path, key)
        yield from places_in(value, (*path, key))


DEMO = ruamel.yaml.YAML(typ="safe", pure=True).load((CHECKOUT / "params.yaml").read_text())


@hypothesis.settings(max_examples=200)
@given(st.sampled_from(list(places_in(DEMO))), JSON)
def test_no_value_in_params_ends_in_a_traceback(place, value):
    block = params = copy.deepcopy(DEMO)
    for key in place[:-1]:
        block = block[key]
    block[place[-1]] = value
    with folder_with({}) as folder, chdir(make_project(folder, params)):
        try:
            message = check(Project())
        except MmflowError as error:
            message = str(error)
    assert message is None or "params.yaml" in message


@given(
    st.lists(
        st.tuples(st.integers(0, 14), st.integers(0, 99), st.sampled_from("abc")), min_size=12
    ),
    st.sampled_from([{}, {"method": "kfold", "folds": 3}, {"method": "leave_group_out"}]),
    st.integers(0, 9),
)
def test_splits_part_no_group_or_duplicate_and_test_each_example_once(rows, settings, seed):
    groups, contents, labels = ([str(value) for value in own] for own in zip(*rows, strict=True))
    data = listed_dataset(len(rows), group=groups, content=contents, label=labels)
    folds = None
    with suppress(MmflowError):  # too few groups, or groups that share examples
        splitter = Splitter(data, SplitSettings(**settings, seed=seed))
        folds = list(map(splitter.with_validation, splitter.folds))
    hypothesis.assume(folds)
    for fold in folds:
        parts = fold.train, fold.validation, fold.test
        assert all(map(len, parts))
        assert sorted(np.concatenate(parts)) == list(range(len(rows)))
        for column in groups, contents:
            assert sum(len({column[row] for row in part}) for part in parts) == len(set(column))
    if settings:
        assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(len(rows)))


@given(st.lists(st.integers(0, 500), min_size=1), st.integers(1, 20), st.integers(0, 9))
def test_every_plan_holds_each_example_once(lengths, size, seed):
    lengths = np.array(lengths)
    plans = [plan(lengths, size, seed, 1) for plan in (plan_epoch, plan_bundled)]
    for batches in *plans, plan_inference(lengths, size):
        assert sorted(np.concatenate(batches)) == list(range(len(lengths)))
        assert len(batches) == steps_per_epoch(len(lengths), size)
        assert all(0 < len(batch) <= size for batch in batches)
    assert all(map(np.array_equal, plans[0], plan_epoch(lengths, size, seed, 1)))


FRAMES = arrays(np.float16, st.tuples(st.integers(0, 5), st.just(3)))
RECORD = {"id": st.text(), "labels": st.none() | st.lists(st.text()), "audio": FRAMES}


@given(st.lists(st.fixed_dictionaries(RECORD), min_size=1), st.integers(1, 100))
def test_shards_give_back_what_went_in(records, limit):
    schema = schema_of(LISTED_COLUMNS | {"audio": pa.large_list(pa.list_(pa.float16(), 3))})
    with folder_with({}) as folder:
        for number, run in enumerate(by_bytes(records, limit)):
            write_shard(folder / f"{number:03}", to_batch(run, schema))
        data = Dataset(list(map(read_shard, sorted(folder.iterdir()))), {})
        for name in "id", "labels":
            assert data.values(name) == [record[name] for record in records]
        padded = data.arrays("audio").padded(np.arange(len(records)))
        for slot, frames in zip(padded, (record["audio"] for record in records), strict=True):
            assert slot[: len(frames)].tobytes() == frames.tobytes()
            assert not slot[len(frames) :].any()
