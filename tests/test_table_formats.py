"""The formats that people keep corpora in, and the account of every row in them."""

import io
import json
import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path

import hypothesis
import hypothesis.strategies as st
import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import make_project, write_noise, write_table

from mmflow import MmflowError
from mmflow.config.datasets import parse_dataset
from mmflow.config.project import Project
from mmflow.core.files import read_jsonl
from mmflow.data.shards import METADATA, Dataset
from mmflow.stages.prepare import prepare

ROWS = [
    {"audio": f"{n}.wav", "text": text, "label": label, "speaker": f"s{n}", "room": f"r{n}"}
    for n, (text, label) in enumerate([("héllo, there", "yes"), ("007", "no"), ("go", "yes")])
]


def as_parquet(folder):
    pq.write_table(pa.Table.from_pylist(ROWS), folder / "list.parquet")
    return {"path": "list.parquet"}


def as_hugging_face_parquet(folder):
    rows = [
        row
        | {"audio": {"bytes": (folder / row["audio"]).read_bytes(), "path": row["audio"]}}
        | {"label": ["no", "yes"].index(row["label"])}
        for row in ROWS
    ]
    features = {"label": {"_type": "ClassLabel", "names": ["no", "yes"]}}
    stated = {"huggingface": json.dumps({"info": {"features": features}})}
    (folder / "set/data").mkdir(parents=True)
    for number, some in enumerate([rows[:2], rows[2:]]):
        table = pa.Table.from_pylist(some).replace_schema_metadata(stated)
        pq.write_table(table, folder / f"set/data/train-0000{number}-of-00002.parquet", 1)
    return {"path": "set"}


def as_webdataset(folder):
    with tarfile.open(folder / "train-000.tar.gz", "w:gz") as archive:
        for number, row in enumerate(ROWS):
            others = json.dumps({key: row[key] for key in ("speaker", "room")})
            files = {"txt": row["text"], "cls": row["label"], "json": others}
            members = {suffix: text.encode() for suffix, text in files.items()}
            for suffix, content in (
                members | {"wav": (folder / row["audio"]).read_bytes()}
            ).items():
                member = tarfile.TarInfo(f"{number}.{suffix}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return {"path": "train-000.tar.gz"}


def as_hugging_face_folder(folder):
    rows = [{"file_name": f"../../{row['audio']}"} | dict(list(row.items())[1:]) for row in ROWS]
    write_table(folder / "set/train/metadata.csv", rows)
    return {"path": "set"}


def as_speechbrain_json(folder):
    rows = [row | {"audio": "{data_root}/" + row["audio"]} for row in ROWS]
    (folder / "list.json").write_text(json.dumps(dict(enumerate(rows)), indent=2))
    return {"path": "list.json"}


def as_excel(folder):
    book = openpyxl.Workbook()
    for cells in ["My corpus"], [], list(ROWS[0]), *(list(row.values()) for row in ROWS):
        book.active.append(cells)
    book.save(folder / "list.xlsx")
    return {"path": "list.xlsx"}


def without_a_header(folder):
    (folder / "list.txt").write_text("".join("|".join(row.values()) + "\n" for row in ROWS))
    return {"path": "list.txt", "header": list(ROWS[0])}


def as_two_tables(folder):
    write_table(folder / "list.csv", [{key: row[key] for key in list(row)[:4]} for row in ROWS])
    rooms = [{"Speaker": row["speaker"], "room": row["room"]} for row in reversed(ROWS)]
    write_table(folder / "rooms.tsv", rooms, delimiter="\t")
    return {"join": "rooms.tsv"}


@pytest.mark.parametrize(
    "save",
    [
        *[as_parquet, as_hugging_face_parquet, as_webdataset, as_hugging_face_folder],
        *[as_speechbrain_json, as_excel, without_a_header, as_two_tables],
    ],
)
def test_every_format_gives_the_same_examples(tmp_path, prepared, save):
    for number, row in enumerate(ROWS):
        write_noise(tmp_path / row["audio"], 0.1 * (number + 1), seed=number)
    data = prepared(**save(tmp_path), features={"audio": {"kind": "waveform"}})
    columns = {"text": "text", "label": "label", "speaker": "group", "room": f"{METADATA}room"}
    for name, column in columns.items():
        assert data.values(column) == [row[name] for row in ROWS]
    for number in range(3):
        expected = np.random.default_rng(number).uniform(-0.5, 0.5, 1_600 * (number + 1))
        np.testing.assert_allclose(data.arrays("audio")[number], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("a.parquet", "no whole Parquet file"),
        ("a.tar", "no whole tar archive"),
        ("a.xlsx", "no Excel"),
        ("a.pkl", "is a pickle"),
    ],
)
def test_a_broken_or_unknown_format_is_named(tmp_path, prepared, name, message):
    (tmp_path / name).write_bytes(b"\x80\x04" * 600)
    with pytest.raises(MmflowError, match=f"{name}.*{message}"):
        prepared(path=name)


def test_a_markdown_fence_is_no_row(tmp_path, prepared):
    (tmp_path / "list.csv").write_text("```csv\ntext,label\ngood,yes\nbad,no\n```\n")
    assert sorted(prepared(features={"text": {}}).values("text")) == ["bad", "good"]


def test_a_join_with_a_repeated_key_is_refused(tmp_path, prepared):
    write_table(tmp_path / "list.csv", [{"id": 1, "text": "a"}])
    write_table(tmp_path / "other.csv", [{"id": 1, "age": 3}, {"id": 1, "age": 4}])
    with pytest.raises(MmflowError, match=r"other\.csv.*'1'"):
        prepared(join="other.csv", features={"text": {}})


def test_tables_and_files_that_are_passed_over_are_counted(tmp_path, prepared):
    for name in "train", "eval", "extra":
        write_table(tmp_path / f"tables/{name}.csv", [{"id": 0, "text": name, "label": "a"}])
    data = prepared(path="tables", features={"text": {}})
    assert data.values("id") == ["eval/0", "train/0"]
    assert data.values("split") == ["test", "train"]
    assert [own["id"] for own in read_jsonl(tmp_path / "data/shards/d/rejected.jsonl")] == [
        "extra.csv"
    ]

    write_noise(tmp_path / "clips/a/1.wav")
    (tmp_path / "clips/a/2.xyz").write_text("x")
    data = prepared(corpus="folders", path="clips", features={"audio": {}})
    assert [data.manifest[key] for key in ("listed", "examples", "skipped")] == [2, 1, 1]


FATES = st.sampled_from(["good", "good", "absent", "empty", "noise", "blank", "past the end"])


@hypothesis.settings(max_examples=15)
@hypothesis.given(
    fates=st.lists(FATES, max_size=12).map(lambda fates: ["good", *fates]),
    suffix=st.sampled_from(["csv", "jsonl", "parquet"]),
    missing=st.sampled_from(["skip", "reject"]),
)
def test_every_row_is_used_rejected_or_skipped(fates, suffix, missing):
    with tempfile.TemporaryDirectory() as name, chdir(folder := Path(name)):
        rows = []
        for number, fate in enumerate(fates):
            file, start = folder / f"{number}.wav", 9.0 * (fate == "past the end")
            if fate in ("good", "past the end"):
                write_noise(file, seed=number)
            elif fate != "absent":
                file.write_text("" if fate == "empty" else f"no sound {number}")
            audio = file.name * (fate != "blank")
            rows.append({"id": str(number), "audio": audio, "start": start, "end": start + 0.2})
        write_table(folder / "list.csv", rows)
        (folder / "list.jsonl").write_text("\n".join(map(json.dumps, rows)))
        pq.write_table(pa.Table.from_pylist(rows), folder / "list.parquet")
        dataset = {"corpus": "manifest", "path": f"list.{suffix}", "missing": missing}
        make_project(folder, {"datasets": {"d": dataset | {"max_rejected": 1}}})
        prepare(Project(), "d")

        data, faults = (
            Dataset.open(shards := Path("data/shards/d")),
            read_jsonl(shards / "rejected.jsonl"),
        )
    outcomes = [(name, "used") for name in data.values("id")]
    outcomes += [(own["id"], "skipped" if "skipped" in own else "rejected") for own in faults]
    expected = {"good": "used", "absent": "skipped" if missing == "skip" else "rejected"}
    assert sorted(outcomes) == sorted(
        (str(number), expected.get(fate, "rejected")) for number, fate in enumerate(fates)
    )
    assert all(own["reason"] for own in faults)
    counts = [data.manifest[key] for key in ("examples", "rejected", "skipped")]
    assert counts == [
        [own for _, own in outcomes].count(o) for o in ("used", "rejected", "skipped")
    ]
    assert data.manifest["listed"] == len(fates)


REAL = {
    "ravdess/manifest.csv": (
        1_440,
        {"join": "action_units_mean.csv", "columns": {"label": "emotion"}},
        {"audio": {}, "face": {"modality": "numbers", "columns": "AU*"}},
    ),
    "mosi/label.csv": (
        2_199,
        {"columns": {"target": "label", "group": "video_id"}},
        {
            "text": {},
            "voice": {"modality": "array", "file": "audio.npy"},
            "face": {"modality": "array", "file": "valid_word_aligned.npz", "key": "visual"},
        },
    ),
    "flickr8k": (12_500, {"corpus": "flickr8k"}, {"image": {}, "text": {}}),
    "vqa-rad": (3_515, {}, {"image": {"kind": "picture", "size": [16, 16]}}),
    "containers/fsdd-test-00000-of-00001.parquet": (20, {}, {"audio": {}}),
    "containers/webdataset-sample.tgz": (90, {}, {"image": {}}),
}


@pytest.mark.parametrize("path", REAL)
def test_real_corpora_need_only_settings(corpora, project, prepared, path):
    size, settings, features = REAL[path]
    settings = settings | {"path": str(corpora / path), "features": features}
    if path.startswith("ravdess"):  # whose sound would take a while
        opened = project({"datasets": {"d": {"corpus": "manifest"} | settings}})
        examples = parse_dataset(opened, "d").list().examples
        assert (len(examples), len(examples.names["face"]), examples.faults) == (size, 35, [])
        return
    data = prepared(**settings)
    assert len(data) == data.manifest["listed"] == size
