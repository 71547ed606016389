"""Question corpora: their readers, shards, splits and features."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pytest
import torch
from PIL import Image

from mmflow.config.datasets import parse_dataset
from mmflow.core.errors import MmflowError
from mmflow.core.files import read_json, read_jsonl
from mmflow.data import json_lists
from mmflow.data.example import BadMedia, Example
from mmflow.data.features import parse_features
from mmflow.data.json_lists import read_json_list
from mmflow.data.shards import Dataset
from mmflow.demo.clevr import ClevrCorpus
from mmflow.stages.fingerprint import fingerprint
from mmflow.stages.prepare import prepare
from mmflow.tasks.vqa.splits import QuestionSplitSettings, QuestionSplitter

SMALL = {"image": {"kind": "picture", "size": [24, 16]}}


@pytest.fixture
def prepared(project):
    def run(corpus, path, features=SMALL, **settings):
        block = {"corpus": corpus, "path": str(path), "features": features} | settings
        opened = project({"datasets": {"d": block}})
        prepare(opened, "d")
        return Dataset.open(opened.shards / "d")

    return run


@pytest.fixture
def clevr(tmp_path):
    ClevrCorpus(scenes=10, questions=5, objects=(2, 6), hops=2).write(tmp_path / "raw")
    return tmp_path / "raw"


def rewrite(file, key, change):
    whole = read_json(file)
    whole[key] = change(whole[key]) or whole[key]
    file.write_text(json.dumps(whole))


def test_a_long_list_is_read_in_windows(tmp_path, monkeypatch):
    monkeypatch.setattr(json_lists, "LONGEST_ITEM", 120)
    items = [{"n": n, "text": 'é]}"\\' * (n % 7)} for n in range(300)]
    whole = {"info": {"items": [1]}, "version": 1.25, "items": items, "after": None}
    for indent in None, 2:
        text = json.dumps(whole, indent=indent, ensure_ascii=False).replace("\n", "\r\n")
        (file := tmp_path / "a.json").write_text(text, encoding="utf-8-sig")
        assert list(read_json_list(file, "items")) == items


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"items": [{"a": 1}, {"a"', "cut off after 1 items"),
        ('{"items": [{"a": 1},', "cut off"),
        ('{"items": [1]}', "item 1 is no object"),
        ('[{"a": 1}]', 'should hold {"items"'),
        ('{"other": []}', 'has no list "items"'),
        ('{"items": [{"a": ' + "[" * 100_000, "deeply nested"),
    ],
    ids=range(6),
)
def test_a_damaged_list_is_explained(tmp_path, text, message):
    (file := tmp_path / "a.json").write_text(text)
    with pytest.raises(MmflowError, match=message):
        list(read_json_list(file, "items"))


def test_programs_and_scenes_are_typed_and_images_are_stored_once(clevr, prepared, tmp_path):
    data = prepared("clevr", clevr)
    table = pa.ipc.open_file(tmp_path / "data/shards/d/00000.arrow").read_all()
    asked = read_json(clevr / "questions/CLEVR_train_questions.json")["questions"]
    assert table["program"].to_pylist()[:40] == [question["program"] for question in asked]
    assert table["label"].to_pylist()[:40] == [question["answer"] for question in asked]
    assert (len(data), len(data.sides["images"]), len(data.sides["scenes"])) == (50, 10, 10)
    scene = read_json(clevr / "scenes/CLEVR_val_scenes.json")["scenes"][-1]
    last = data.sides["scenes"].table.to_pylist()[data.rows_in("scenes")[-1]]
    assert last["relationships"] == scene["relationships"]
    assert last["objects"][0]["3d_coords"] == pytest.approx(scene["objects"][0]["3d_coords"])
    image = Image.open(clevr / "images/val" / scene["image_filename"]).resize((24, 16))
    stored = data.sides["images"].arrays("picture")[data.rows_in("images")[-1]]
    assert (stored.reshape(16, 24, 3) == np.asarray(image)).all()


def test_both_question_schemas_give_the_same_shards(clevr, prepared):
    released = prepared("clevr", clevr).manifest["hash"]

    def as_generated(questions):
        for question in questions:
            answer = question["answer"]
            plain = int(answer) if answer.isdigit() else answer
            question["answer"] = {"yes": True, "no": False}.get(answer, plain)
            for node in question["program"]:
                node["type"] = node.pop("function")

    rewrite(clevr / "questions/CLEVR_train_questions.json", "questions", as_generated)
    assert prepared("clevr", clevr).manifest["hash"] == released


def test_a_question_needs_an_image_or_a_scene(clevr, prepared, tmp_path):
    shutil.rmtree(clevr / "images/val")
    rewrite(clevr / "scenes/CLEVR_val_scenes.json", "scenes", lambda scenes: scenes[:1])
    data = prepared("clevr", clevr)
    assert [data.manifest[key] for key in ("examples", "without_image", "skipped")] == [45, 5, 5]
    assert (data.rows_in("images") < 0).sum() == 5
    (fault,) = read_jsonl(tmp_path / "data/shards/d/rejected.jsonl")
    assert (fault["id"], fault["questions"]) == ("CLEVR_val_000001", 5)
    with pytest.raises(MmflowError, match="CLEVR_val_000001 does not exist"):
        prepared("clevr", clevr, missing="reject")
    assert len(prepared("clevr", clevr, features={})) == 50


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("questions", lambda items: items[3].clear(), "item 3 of .* lacks 'image_filename'"),
        ("questions", lambda items: items + items[:1], "'train-0000000', which is listed twice"),
        ("questions", lambda items: items[0]["program"][1].update(inputs=["a"]), "some program"),
        ("scenes", lambda items: items[2].update(objects=[]), "item 2 .* does not fit"),
        ("scenes", lambda items: items + items[:1], "repeats the scene"),
    ],
)
def test_a_bad_record_names_its_file(clevr, prepared, name, change, message):
    rewrite(clevr / name / f"CLEVR_train_{name}.json", name, change)
    with pytest.raises(MmflowError, match=f"CLEVR_train_{name}.json.*{message}"):
        prepared("clevr", clevr)


def test_an_edited_question_changes_the_fingerprint(clevr, project):
    opened, prints = project({"datasets": {"d": {"corpus": "clevr", "path": str(clevr)}}}), []
    for answer in "yes", "yes", "no":
        file = clevr / "questions/CLEVR_val_questions.json"
        rewrite(file, "questions", lambda items, answer=answer: items[0].update(answer=answer))
        fingerprint(opened)
        prints.append((opened.fingerprints / "prepare-d").read_text())
    assert prints[0] == prints[1] != prints[2]


def test_splits_keep_images_whole_and_leave_unanswered_questions_out(clevr, prepared):
    asked = read_json(clevr / "questions/CLEVR_val_questions.json")["questions"]
    bare = [{key: question[key] for key in ("question", "image_filename")} for question in asked]
    (clevr / "questions/CLEVR_test_questions.json").write_text(json.dumps({"questions": bare}))
    data = prepared("clevr", clevr)
    answered = data.has("label")
    assert (~answered).sum() == 10
    (given,) = QuestionSplitter(data, QuestionSplitSettings(), usable=answered).folds
    assert set(data.values("split", given.test)) == {"validation"}
    folds = QuestionSplitter(
        data, QuestionSplitSettings(method="kfold", folds=3), None, answered
    ).folds
    assert sorted(np.concatenate([f.test for f in folds])) == list(np.flatnonzero(answered))
    for fold in folds:
        assert not {*data.values("image_id", fold.train)} & {*data.values("image_id", fold.test)}
        assert answered[fold.train].all()


def test_the_larger_split_tests_beyond_what_it_trains_on(clevr, prepared):
    data = prepared("clevr", clevr)
    (fold,) = QuestionSplitter(
        data, QuestionSplitSettings(method="larger", objects=4, steps=6)
    ).folds
    objects = data.sides["scenes"].values("objects", data.rows_in("scenes"))
    sizes = [(len(o), len(p)) for o, p in zip(objects, data.values("program"), strict=True)]
    assert list(fold.train) == [n for n, (o, p) in enumerate(sizes) if o <= 4 and p <= 6]
    assert list(fold.test) == [n for n, (o, p) in enumerate(sizes) if o > 4 and p > 6]
    with pytest.raises(MmflowError, match="0 beyond them"):
        QuestionSplitter(data, QuestionSplitSettings(method="larger", objects=10))


def test_vqa2_joins_its_answers_in_any_order(corpora, prepared, tmp_path):
    with pytest.raises(MmflowError, match=r"lacks the images.*features: \{\}"):
        prepared("vqa2", corpora / "vqa2")
    shutil.copytree(corpora / "vqa2", raw := tmp_path / "raw", copy_function=shutil.copyfile)
    file = raw / "v2_mscoco_train2014_annotations.json"
    rewrite(file, "annotations", lambda items: items[::-1])
    data = prepared("vqa2", raw, features={})
    assert dict(zip(data.values("id"), data.values("answers"), strict=True)) == {
        str(own["question_id"]): [answer["answer"] for answer in own["answers"]]
        for own in read_json(file)["annotations"]
    }
    assert set(data.values("question_type")) == {"yes/no", "number", "other"}
    raw.chmod(0o755)
    Image.new("RGB", (30, 20)).save(raw / "COCO_train2014_000000540769.jpg")
    assert prepared("vqa2", raw).values("text") == ["Is there a bell on the train?"]


def test_a_manifest_asks_several_questions_of_one_image(prepared, project, tmp_path):
    for name, colour in ("a", "red"), ("b", "blue"):
        Image.new("RGB", (30, 20), colour).save(tmp_path / f"{name}.png")
    rows = [
        "a.png;What colour?;red|red|pink",
        "b.png;What colour?;blue",
        "a.png;Why?;",
        "c.png;Who?;x",
    ]
    (file := tmp_path / "list.csv").write_text("\n".join(["Image;Question;Answer", *rows]))
    data = prepared("manifest", file, label_separator="|", max_rejected=0.5)
    assert data.values("label") == ["red", "blue", None]
    assert data.values("answers") == [["red", "red", "pink"], None, None]
    assert list(data.rows_in("images")) == [0, 1, 0]
    assert data.manifest["rejected"] == 1
    file.write_text("image,question,label\na.png,a note,cat\n")
    block = {"corpus": "manifest", "path": str(file), "features": {"image": {}}}
    assert not parse_dataset(project({"datasets": {"d": block}}), "d").reader.annotations(file)


def extracted(modality, block, file):
    (feature,) = parse_features({modality: block}, "test").values()
    feature.finish([record := feature.extract(Example("", {modality: file}))])
    return record


def test_stored_regions_in_both_layouts(tmp_path):
    values, boxes = np.arange(6.0).reshape(2, 3), np.array([[0, 0, 20, 10], [10, 5, 40, 20]])
    np.savez(tmp_path / "own.npz", features=values, boxes=boxes / [40, 20, 40, 20])
    np.savez(tmp_path / "open.npz", x=values.T, bbox=boxes, image_w=40, image_h=20)
    for name in "own.npz", "open.npz":
        record = extracted("regions", {}, tmp_path / name)
        assert record["regions"].tolist() == [0, 1, 2, 3, 4, 5]
        assert record["boxes"][1].tolist() == [0.25, 0.25, 1, 1]
    for arrays, message in [
        ({"features": values, "boxes": boxes}, "boxes in pixels"),
        ({"features": values * 1e6, "boxes": boxes / 40}, "not finite"),
        ({"features": values.T, "boxes": boxes / 40}, "a row each"),
        ({"features": np.array([{}]), "boxes": boxes}, "is no .npz"),
    ]:
        np.savez(tmp_path / "bad.npz", **arrays)
        with pytest.raises(BadMedia, match=message):
            extracted("regions", {}, tmp_path / "bad.npz")


@pytest.fixture
def photo(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(8, 12, 3), dtype=np.uint8)
    Image.fromarray(pixels).resize((96, 64)).save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


def test_a_grid_is_timms_map_of_the_whole_image(photo, tmp_path):
    import safetensors.torch
    import timm

    network = timm.create_model("resnet10t").eval()
    safetensors.torch.save_file(network.state_dict(), weights := tmp_path / "w.safetensors")
    block = {"kind": "grid", "name": "resnet10t", "size": 64, "weights": weights}
    record, view = extracted("image", block, photo), network.pretrained_cfg
    pixels = (np.asarray(Image.open(photo).resize((64, 64))) / 255 - view["mean"]) / view["std"]
    x = torch.tensor(pixels).float().permute(2, 0, 1)[None]
    expected = network.forward_intermediates(x, [3], intermediates_only=True)[0][0].flatten(1).T
    assert (
        np.linalg.norm(record["regions"] - expected.detach().numpy().ravel())
        < 0.03 * expected.norm()
    )
    assert record["boxes"][1].tolist() == [0.25, 0, 0.5, 0.25]


def test_a_hub_detector_gives_its_surest_objects(photo, tmp_path, monkeypatch):
    import transformers

    backbone = transformers.ResNetConfig(
        embedding_size=4, hidden_sizes=[4, 8], depths=[1, 1], out_features=["stage2"]
    )
    sizes = {"encoder_layers": 1, "decoder_layers": 1, "d_model": 16, "num_queries": 9}
    config = transformers.DetrConfig(backbone_config=backbone, init_std=0.5, **sizes)
    torch.manual_seed(0)
    model = transformers.DetrForObjectDetection(config).eval()
    processor = transformers.DetrImageProcessor(size={"shortest_edge": 64, "longest_edge": 96})
    for part in model, processor:
        part.save_pretrained(tmp_path / "detr")
    settings = {"kind": "objects", "folder": tmp_path / "detr", "objects": 3}
    rounded = extracted("image", settings, photo)
    record = extracted("image", settings | {"precision": "fp32"}, photo)
    assert rounded["boxes"] == pytest.approx(record["boxes"], abs=0.05)
    outputs = model(**processor(Image.open(photo), return_tensors="pt"))
    (found,) = processor.post_process_object_detection(outputs, threshold=0)
    surest = found["boxes"][found["scores"].argsort(descending=True)[:3]].clamp(0, 1)
    assert record["boxes"] == pytest.approx(surest.detach().numpy(), abs=1e-4)
    assert record["regions"].shape == (3 * 16,)
