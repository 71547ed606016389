"""`mmflow init --target`: what it makes of a table."""

import json
import subprocess

import numpy as np
import pytest
import ruamel.yaml
from helpers import run, write_table

import mmflow
from mmflow import MmflowError
from mmflow.commands.check import check
from mmflow.commands.init import init
from mmflow.config.project import Project
from mmflow.core.files import read_json
from mmflow.data.shards import Dataset


def visits(count=60):
    random = np.random.default_rng(0)
    moods = random.choice(["calm", "angry", "sad"], count)
    return [
        {
            "": number,
            "Visit ID": f"v{number}",
            "patient": f"p{number % 12}",
            "date": f"2026-01-{1 + number % 28:02}",
            "note": f"the patient was seen for {random.integers(99)} minutes, and it went well",
            "site": random.choice(["Oslo", "Rome"]),
            "age": random.integers(20, 80),
            **{f"AU{unit:02}": round(random.normal(), 2) for unit in (1, 2, 4)},
            "token": f"{random.integers(2**60):x}x",
            "version": 3,
            "mood code": ["calm", "angry", "sad"].index(mood),
            "summary": f"on day {number} they seemed {mood}",
            "score": (score := round(random.normal(), 2)),
            "sign": "positive" if score > 0 else "negative",
            "mood": mood,
        }
        for number, mood in enumerate(moods)
    ]


@pytest.fixture
def studied(tmp_path, monkeypatch, capsys):
    """Runs `init` and `check`. Returns the dataset, the experiment and what `init` printed."""

    def study(table, *targets, **options):
        folder = tmp_path / f"project{len(list(tmp_path.glob('project*')))}"
        capsys.readouterr()
        init(folder, None, str(table), targets, **options)
        printed = capsys.readouterr().err
        monkeypatch.chdir(folder)
        check(Project())
        params = ruamel.yaml.YAML(typ="safe", pure=True).load(folder / "params.yaml")
        return params["datasets"]["study"], params["experiments"]["study"], printed

    return study


def test_columns_become_inputs_or_are_left_out(studied, tmp_path):
    dataset, experiment, printed = studied(write_table(tmp_path / "t.csv", visits()), "Mood")
    assert dataset["columns"] == {"label": "mood", "group": "patient"}
    sources = {name: b.get("column", b.get("columns")) for name, b in dataset["features"].items()}
    assert sources == {
        "text": "note",
        "au": "au0*",
        "numbers": ["age", "score"],
        "categories": ["site", "sign"],
    }
    assert list(experiment["models"]) == [*sources, "fusion"]
    assert (experiment["task"], experiment["split"]["method"]) == ("classify", "kfold")
    assert "Warning: mood_code tells the mood by itself" in printed
    assert "Warning: summary spells out the mood" in printed
    for part in "visit_id: left out: an id", "date: left out: a date", "token: left out: different":
        assert part in printed


def test_a_number_on_a_scale_is_regressed(studied, tmp_path):
    table = write_table(tmp_path / "t.csv", visits())
    dataset, experiment, printed = studied(table, "score", group="patient")
    assert (experiment["task"], dataset["columns"]["target"]) == ("regress", "score")
    assert "Warning: sign seems to be computed from the score" in printed
    assert studied(table, "score", "age")[0]["columns"]["target"] == ["score", "age"]
    assert studied(table, "mood code")[1]["task"] == "classify"
    assert studied(table, "mood code", task="regress")[1]["task"] == "regress"


def test_a_table_as_a_spreadsheet_saves_it_gives_the_same_study(studied, tmp_path):
    clean = studied(write_table(tmp_path / "t.csv", visits()), "score")
    rows = [{key.upper(): str(v).replace(".", ",") for key, v in row.items()} for row in visits()]
    text = write_table(tmp_path / "t.csv", rows, delimiter=";").read_text()
    (tmp_path / "t.csv").write_text(f"\ufeffVisits, 2026\n\n{text};;\n", newline="\r\n")
    assert studied(tmp_path / "t.csv", "score")[:2] == clean[:2]


def test_column_names_stay_text(studied, tmp_path):
    names = ["no", "a: {b}", "#1 'x'", "größe", "label"]
    random = np.random.default_rng(0)
    rows = [
        {name: random.choice(["x", "y"]) for name in names} | {"y": random.normal()}
        for _ in range(30)
    ]
    dataset, _, _ = studied(write_table(tmp_path / "t.csv", rows), "y")
    assert dataset["features"]["categories"]["columns"] == [
        "no",
        "a:_{b}",
        "#1_'x'",
        "größe",
        "label",
    ]


@pytest.mark.parametrize(
    ("targets", "options", "message"),
    [
        (["mod"], {}, "no column 'mod'.*--target.*mood"),
        (["version"], {}, "fewer than two values"),
        (["mood"], {"group": "mood"}, "both name mood"),
        (["mood"], {"group": "site"}, "site has 2 values"),
        (["mood"], {"task": "regress"}, "line 2.*is no number"),
        ([], {"group": "site"}, "go with --target"),
    ],
)
def test_mistakes_are_explained_and_make_no_folder(tmp_path, targets, options, message):
    table = write_table(tmp_path / "t.csv", visits())
    with pytest.raises(MmflowError, match=message):
        init(tmp_path / "p", None, str(table), targets, **options)
    assert not (tmp_path / "p").exists()


def test_files_that_are_not_there_are_named(tmp_path):
    rows = [{"clip": f"{n}.wav", "label": n % 2} for n in range(9)]
    with pytest.raises(MmflowError, match=r"clip names files.*0\.wav"):
        init(tmp_path / "p", None, str(write_table(tmp_path / "t.csv", rows)), ["label"])


def test_the_real_tables_get_their_neighbours_folds_and_groups(studied, corpora):
    dataset, experiment, _ = studied(corpora / "ravdess/manifest.csv", "emotion")
    assert dataset["features"]["action_units_mean"]["columns"] == "au*"
    assert (dataset["columns"]["group"], experiment["split"]["column"]) == ("actor", "fold")
    dataset, experiment, _ = studied(corpora / "mosi/label.csv", "label")
    assert list(experiment["models"]) == ["text", "audio_array", "fusion"]
    assert (dataset["columns"]["group"], experiment["task"]) == ("video_id", "regress")
    assert experiment["models"]["text"]["encoders"]["text"]["tune"] == 5


@pytest.mark.pipeline
def test_from_a_table_of_videos_to_a_prediction(tmp_path):
    """Both the picture and the sound tell the class. The last clip is silent."""
    rows = []
    for number in range(12):
        colour, pitch = [("red", 200), ("blue", 2_000)][number % 2]
        sources = [f"color={colour}:s={32 + 2 * number}x32:d=0.4"]
        sources += [f"sine={pitch + number}:d=0.4"] * (number < 11)
        arguments = [part for source in sources for part in ("-f", "lavfi", "-i", source)]
        command = ["ffmpeg", "-v", "error", *arguments, tmp_path / f"{number}.mp4"]
        subprocess.run(command, check=True, timeout=60)
        rows.append({"clip": f"{number}.mp4", "who": number // 4, "kind": colour})
    write_table(tmp_path / "clips.csv", rows)
    run(
        tmp_path, "mmflow", "init", "p", "--data", "clips.csv", "--target", "kind", "--group", "who"
    )
    params = tmp_path / "p/params.yaml"  # the same, only quicker
    params.write_text(params.read_text().replace("dinov2-small", "dinov2-small, size: 28"))
    run(tmp_path / "p", "mmflow", "prepare", "study")
    assert "fusion without it" in run(tmp_path / "p", "mmflow", "train", "study")
    assert Dataset.open(tmp_path / "p/data/shards/study").lacks("audio").sum() == 1
    scores = read_json(tmp_path / "p/metrics/study.json")
    assert list(scores) == ["video", "audio", "fusion", "most_frequent"]
    assert scores["fusion"]["accuracy"] == 1
    printed = run(tmp_path, "mmflow", "predict", "p/results/study/fusion", "0.mp4", "11.mp4")
    assert [json.loads(line)["label"] for line in printed.splitlines()] == ["red", "blue"]
    assert mmflow.load(tmp_path / "p/results/study/video").features.keys() == {"video"}
