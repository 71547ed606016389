"""Alignment's losses and scores against oracles, and its models on generated clips."""

import itertools
import json
import shutil
from dataclasses import replace

import av
import numpy as np
import pyarrow as pa
import pytest
import safetensors.torch
import scipy.stats
import soundfile
import timm
import torch
from helpers import first_fold, make_project, run
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score

import mmflow
from mmflow.config.project import Project
from mmflow.core.files import read_json, read_jsonl
from mmflow.data.audio import load_audio
from mmflow.data.events import read_events
from mmflow.data.shards import Dataset
from mmflow.data.video import all_frames
from mmflow.data.video_writer import write_video
from mmflow.evaluation.scores import ratio
from mmflow.stages.generate import generate
from mmflow.stages.prepare import prepare
from mmflow.stages.report import report
from mmflow.stages.train import train
from mmflow.tasks.alignment import metrics
from mmflow.tasks.alignment.anomaly import embedding_anomaly
from mmflow.tasks.alignment.baselines import FrameIndex, Untrained
from mmflow.tasks.alignment.clips import Track, clips_of
from mmflow.tasks.alignment.matching import segment
from mmflow.tasks.alignment.task import Alignment
from mmflow.tasks.alignment.tcc import CycleSettings, Tcc, cycle_loss
from mmflow.tasks.alignment.typical import Typical
from mmflow.training.model import Run

SMALL = {"width": 32, "channels": 16, "size": 32, "context": [-2, 0, 2]}
SMALL |= {"train": {"epochs": 20, "lr": 0.003}}
SPLIT = {"test": 0.35, "validation": 0}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    manifest = {"corpus": "manifest", "path": "data/generated/action/manifest.csv"}
    video = {"video": {"kind": "frames"}}
    longer = SMALL | {"train": {"epochs": 40, "lr": 0.007}}
    params = {
        "generate": {"action": {"seed": 1}},
        "datasets": {"d": manifest | {"features": video | {"audio": {"mels": 24}}}},
        "experiments": {
            "video": {"task": "alignment", "models": {"tcc": SMALL}},
            "lav": {"task": "alignment", "models": {"soft_dtw": SMALL}},
            "sound": {"task": "sound_alignment", "models": {"cross_modal_tcc": longer}},
        },
    }
    for experiment in params["experiments"].values():
        experiment |= {"dataset": "d", "split": SPLIT}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := make_project(tmp_path_factory.mktemp("alignment"), params))
        generate(project := Project(), "action")
        prepare(project, "d")
        for name in params["experiments"]:
            train(project, name)
        report(project)
    return folder


@pytest.fixture(scope="module")
def data(trained):
    return Dataset.open(trained / "data/shards/d")


def views_of(data, embed, count=4):
    clips = clips_of(data, np.arange(count))
    return [metrics.View(c, np.arange(len(c)), e := embed(c), e) for c in clips]


def score(counts):
    return ratio(counts.sum(axis=0))


@pytest.mark.parametrize("loss", ["regression", "classification"])
def test_the_cycle_loss_follows_the_paper_step_by_step(loss):
    settings, random = CycleSettings(loss=loss, label_smoothing=0), np.random.default_rng(0)
    u, v, times = random.normal(size=(6, 3)), random.normal(size=(4, 3)), np.sort(random.random(6))

    def probabilities(point, others):
        weights = np.exp([-np.sum((point - other) ** 2) / (3 * 0.1) for other in others])
        return weights / weights.sum()

    expected = []
    for i in range(len(u)):
        beta = probabilities(probabilities(u[i], v) @ v, u)
        mean = beta @ times
        variance = beta @ (times - mean) ** 2 + settings.variance_floor
        regression = (times[i] - mean) ** 2 / variance + settings.variance_weight * np.log(variance)
        expected.append(regression if loss == "regression" else -np.log(beta[i]))
    found = cycle_loss(*(torch.tensor(array)[None] for array in (u, v, times)), settings)
    assert found.item() == pytest.approx(np.mean(expected))


def test_kendalls_tau_counts_pairs_and_collapse_counts_as_failure(data):
    random = np.random.default_rng(0)
    views = views_of(data, lambda c: random.normal(np.arange(len(c)), 5)[:, None], 2)
    taus = []
    for a, b in views, views[::-1]:
        matches = np.abs(a.embeddings - b.embeddings.T).argmin(axis=1)
        signs = np.array([np.sign(j - i) for i, j in itertools.combinations(matches, 2)])
        taus.append(signs.sum() / np.sqrt(len(signs) * np.count_nonzero(signs)))
    assert score(metrics.kendall_tau(views)) == pytest.approx(np.mean(taus))
    collapsed = metrics.kendall_tau(views_of(data, lambda clip: np.ones((len(clip), 4))))
    assert collapsed.sum(axis=0).tolist() == [0, 12]


def test_the_official_protocol_drops_collapsed_pairs_and_weighs_actions_alike(data):
    random = np.random.default_rng(0)
    views = views_of(data, lambda c: random.normal(np.arange(len(c)), 5)[:, None], 3)
    views[2] = replace(views[2], embeddings=np.zeros_like(views[2].embeddings))
    taus = []
    for a, b in itertools.permutations(views, 2):
        matches = np.abs(a.embeddings[::5] - b.embeddings[::5].T).argmin(axis=1)
        taus.append(scipy.stats.kendalltau(np.arange(len(matches)), matches).statistic)
    assert np.isnan(taus).sum() == 4
    assert score(metrics.official_tau(views, 5)) == pytest.approx(np.nanmean(taus))

    task, rows = Alignment(), np.arange(9)
    task.options = Alignment.Options(protocol="official")
    two = changed(data, label=["a"] * 7 + ["b"] * (len(data) - 7))
    model = Untrained(Untrained.Config(), {})
    apart = [task.validate(model, two, some).scores["kendall_tau"] for some in (rows[:7], rows[7:])]
    assert task.validate(model, two, rows).scores["kendall_tau"] == pytest.approx(np.mean(apart))


def test_a_step_out_of_its_turn_is_far_from_typical_trajectories():
    moments = np.linspace(0, 3, 40)
    curve = np.stack([np.cos(moments), np.sin(moments)], axis=1)
    typical = [curve[::step] for step in (1, 2)]
    slower = np.stack([f(np.linspace(0, 3, 100)) for f in (np.cos, np.sin)], axis=1)
    assert embedding_anomaly(slower, typical).max() < 0.15
    scores = embedding_anomaly(np.r_[curve[:10], curve[19:9:-1], curve[20:]], typical)
    assert scores[12:18].min() > 1 > 0.15 > np.r_[scores[:7], scores[23:]].max()


def test_the_first_loss_is_that_of_an_even_guess(data):
    config = Tcc.Config(loss="classification")
    model, rows = Tcc(config, Tcc.survey(config, data, np.arange(4))), np.arange(4)
    model.learnable(data, rows)
    batch = model.sample(data, rows, np.random.default_rng(0))
    assert model.loss(batch).item() == pytest.approx(1, abs=0.1)  # the regression's, at first
    model.epoch = config.train.epochs // 2
    assert model.loss(batch).item() == pytest.approx(np.log(config.frames), abs=0.1)


def test_the_untrained_baseline_reduces_large_pictures():
    pixels = np.random.default_rng(0).integers(256, size=(3, 224 * 224 * 3), dtype=np.uint8)
    track = Track(pixels, np.arange(3)[:, None], (224, 224, 3))
    expected = pixels.reshape(3, 32, 7, 32, 7, 3).mean(axis=(2, 4)).reshape(3, -1)
    found = Untrained(Untrained.Config(), {"reduction": 7}).embed(track)
    np.testing.assert_allclose(found, expected, atol=0.51)


def test_true_progress_scores_perfectly(data):
    def progress(clip):
        knots = [0, *clip.events.values(), len(clip) - 1]
        stage = np.interp(range(len(clip)), knots, range(len(knots)))
        return np.column_stack([stage, 10 * np.eye(5)[stage.astype(int).clip(max=4)]])

    views = views_of(data, progress)
    typical = [Typical(v.embeddings, v.phases, v.clip.events, None) for v in views]
    assert score(metrics.phase_accuracy(views, typical)) == 1
    assert score(metrics.precision_at(views)[10]) == 1
    assert score(metrics.event_error(views)) < 0.5

    def targets(some):
        steps = [(v.positions[:, None] - [*v.clip.events.values()]) / len(v.clip) for v in some]
        return np.concatenate([v.embeddings for v in some]), np.concatenate(steps)

    x, y = targets(views[2:])
    expected = r2_score(y, LinearRegression().fit(*targets(views[:2])).predict(x))
    assert score(metrics.phase_progression(views[2:], typical[:2])) == pytest.approx(expected)


def test_phases_are_cut_where_the_variance_within_is_least():
    x = np.random.default_rng(0).normal(size=(9, 2))

    def variance(cuts):
        return sum(np.square(run - run.mean(axis=0)).sum() for run in np.split(x, cuts))

    assert segment(x, 4) == [0, *min(itertools.combinations(range(1, 9), 3), key=variance)]


def fit(data, folder, **settings):
    config = Tcc.Config.parse(SMALL | {"train": {"epochs": 1}} | settings, "test")
    fold = replace(first_fold(data), train=np.arange(8))
    torch.manual_seed(0)
    model = Tcc(config, Tcc.survey(config, data, fold.train))
    model.fit(data, fold, Run(Alignment(), folder, 0))
    return model


def changed(data, **columns):
    table = data.table
    for name, values in columns.items():
        kind = table.schema.field(name)
        table = table.set_column(table.column_names.index(name), kind, pa.array(values, kind.type))
    return Dataset(table.to_batches(), data.manifest)


def test_events_are_not_learned_from_and_phases_are_found_without_them(data, tmp_path):
    bare = changed(data, events=[None] * len(data), anomaly=[None] * len(data))
    model = fit(bare, tmp_path)
    torch.testing.assert_close(model.state_dict(), fit(data, tmp_path).state_dict(), atol=0, rtol=0)
    predictions = model.predict(bare, rows := np.arange(9, 12))
    assert list(predictions[0]["events"]) == ["phase 1", "phase 2", "phase 3", "phase 4"]
    assert list(Alignment().validate(model, bare, rows).scores) == ["swapped_tau", "kendall_tau"]


def test_the_metric_that_picks_epochs_is_not_fooled_by_the_order_of_frames(data, tmp_path):
    rows, blind = np.arange(9, 18), FrameIndex(FrameIndex.Config(), {})
    scores = Alignment().validate(blind, data, rows).scores
    assert next(iter(scores)) == "swapped_tau"
    assert abs(scores["swapped_tau"]) < 0.1 < 0.95 < scores["kendall_tau"]

    class Seeing(FrameIndex):
        def embed(self, video):
            return (video.places / len(video)).astype(np.float32)  # each frame's true moment

    perfect = Alignment().validate(Seeing(FrameIndex.Config(), {}), data, rows).scores
    assert perfect["swapped_tau"] > 0.95


def test_pairs_stay_within_an_action(data, tmp_path):
    two = changed(data, label=["a", "b"] * (len(data) // 2))
    batch = fit(two, tmp_path).sample(two, np.array([0, 1, 2]), np.random.default_rng(0))
    assert batch["pairs"].tolist() == [[0, 2], [1, 3], [2, 0], [3, 1]]


@pytest.mark.parametrize("tune", ["batch_norm", "all"])
def test_a_backbone_is_tuned_from_its_weights(data, tmp_path, tune):
    start = timm.create_model("resnet10t").state_dict()
    safetensors.torch.save_file(start, weights := tmp_path / "weights.safetensors")
    model = fit(data, tmp_path, backbone="resnet10t", weights=weights, map_stride=8, tune=tune)
    tuned = model.encoder.backbone.model.state_dict()
    assert not torch.equal(tuned["bn1.weight"], start["bn1.weight"])
    moved = (tuned["layer1.0.conv1.weight"] - start["layer1.0.conv1.weight"]).abs().max()
    assert moved < 0.01
    assert (moved > 0) == (tune == "all")


def test_a_long_clip_is_embedded_in_blocks_as_it_would_be_whole(data, tmp_path, monkeypatch):
    model, (clip,) = fit(data, tmp_path, centre=False), clips_of(data, np.array([9]))
    whole = model.embed(clip.video())
    monkeypatch.setattr("mmflow.tasks.alignment.encoder._STEPS_AT_ONCE", 7)
    np.testing.assert_allclose(model.embed(clip.video()), whole, atol=1e-4)


@pytest.mark.parametrize(("experiment", "label"), [("video", "tcc"), ("lav", "soft_dtw")])
def test_it_beats_both_baselines_under_warps(trained, experiment, label):
    scores = read_json(trained / f"metrics/{experiment}.json")
    assert scores["frame_index"]["kendall_tau"] > 0.99
    assert scores[label]["kendall_tau"] > max(0.8, scores["untrained"]["kendall_tau"])
    for baseline in "untrained", "frame_index":
        assert scores[label]["warped_phase_accuracy"] > scores[baseline]["warped_phase_accuracy"]
        assert scores[label]["warped_event_error"] < scores[baseline]["warped_event_error"]


def test_anomalies_are_flagged_and_sound_is_aligned(trained):
    assert read_json(trained / "metrics/video.json")["tcc"]["motion_anomaly_auc"] > 0.85
    scores = {k: v["alignment_error"] for k, v in read_json(trained / "metrics/sound.json").items()}
    assert scores["cross_modal_tcc"] < scores["frame_index"] / 2
    page = (trained / "results/report.html").read_text()
    assert f"{scores['cross_modal_tcc']:.2f} frames" in page
    assert all(f"tcc: {name}" in page for name in ("paths", "nearest frames", "anomaly"))


def unseen_clips(trained):
    lines = read_jsonl(trained / "results/video/tcc/predictions.jsonl")
    return [trained / "data/generated/action" / line["id"] for line in lines]


def test_predict_aligns_a_clip_with_a_reference(trained, tmp_path):
    clips = unseen_clips(trained)
    reference, clip = clips[0], shutil.copy(clips[-2], tmp_path / "a clip.mp4")
    options = ["--reference", reference, "--out", "out"]
    output = run(tmp_path, "mmflow", "predict", trained / "results/video/tcc", clip, clip, *options)
    first, second = map(json.loads, output.splitlines())
    truth = {event["name"]: event["frame"] for event in read_events(clips[-2])}
    errors = [abs(first["events"][name]["frame"] - frame) for name, frame in truth.items()]
    assert np.mean(errors) <= 3
    assert (np.diff(first["mapping"], axis=0) >= 0).all()
    steps = len(first["mapping"])
    assert len(first["frame_anomaly"]) == len(np.load(tmp_path / first["embeddings"])) == steps
    assert (first["video"], second["video"]) == (
        "out/a clip.aligned.mp4",
        "out/a clip-2.aligned.mp4",
    )
    with av.open(tmp_path / first["video"]) as aligned, av.open(reference) as original:
        assert aligned.streams.video[0].frames == original.streams.video[0].frames
        assert aligned.streams.video[0].cctx.width == 720


def test_predict_finds_the_action_in_an_untrimmed_clip(trained, tmp_path):
    reference, *_, clip, _ = unseen_clips(trained)
    frames = [np.asarray(frame.image()) for frame in all_frames(clip, 60)]
    write_video(longer := tmp_path / "a.mp4", frames[-12:] + frames + frames[:15], 25)
    truth = {event["name"]: 12 + event["frame"] for event in read_events(clip)}
    model = mmflow.load(trained / "results/video/tcc")
    for given in None, reference:
        found = model.predict(longer, reference=given, untrimmed=True)
        assert found["stretch"]["start"]["frame"] == pytest.approx(12, abs=5)
        assert found["stretch"]["end"]["frame"] == pytest.approx(11 + len(frames), abs=5)
        assert np.mean([abs(found["events"][name]["frame"] - truth[name]) for name in truth]) <= 3
    assert found["mapping"][0][0] == found["stretch"]["start"]["frame"]


def test_retrieve_finds_the_same_moment_in_other_clips(trained, tmp_path):
    query, *_, other, _ = unseen_clips(trained)
    asked, wanted = (int(read_events(clip)[1]["frame"]) for clip in (query, other))
    model = trained / "results/video/tcc"
    output = run(tmp_path, "mmflow", "retrieve", model, query, other, query, "--at", asked / 25)
    itself, found = map(json.loads, output.splitlines())
    assert (itself["file"], itself["matches"][0]["frame"]) == (str(query), asked)
    assert found["matches"][0]["frame"] == pytest.approx(wanted, abs=3)
    (every,) = mmflow.load(model).retrieve(query, [other])
    assert every["matches"][asked] == pytest.approx(found["matches"][0], abs=1e-3)


def test_predict_aligns_a_sound_with_a_silent_video(trained, tmp_path):
    clip = unseen_clips(trained)[0]
    sound = load_audio(clip, 16_000, 60)[0]
    pause = 8 * 640  # the first 8 frames' sound, twice
    soundfile.write(
        tmp_path / "a.wav",
        np.r_[sound[:pause].reshape(8, -1).repeat(2, 0).ravel(), sound[pause:]],
        16_000,
    )
    model = mmflow.load(trained / "results/sound/cross_modal_tcc")
    found = model.predict(tmp_path / "a.wav", reference=clip, out=tmp_path)
    times, frames = np.array(found["mapping"])[20:-5].T
    assert np.abs(times * 25 - 8 - frames).mean() < 2
    with av.open(found["video"]) as aligned:
        assert aligned.streams.audio
        assert aligned.streams.video[0].frames == len(found["mapping"])
    with pytest.raises(mmflow.MmflowError, match="--reference"):
        model.predict(tmp_path / "a.wav")
