"""The three audio-visual tasks: their scores against oracles, and their trained models in use."""

import itertools
import json
import re
import tracemalloc
from dataclasses import replace

import mir_eval
import numpy as np
import pytest
import soundfile
import timm
import torch
from helpers import CHECKOUT, fit_labels, make_project, run
from PIL import Image
from safetensors.torch import load_file, save_file
from sklearn.metrics import average_precision_score, balanced_accuracy_score

import mmflow
from mmflow.config.experiments import parse_experiment
from mmflow.config.project import Project
from mmflow.core.files import read_json, read_jsonl
from mmflow.data.audio import load_audio
from mmflow.data.shards import Dataset
from mmflow.data.video import all_frames
from mmflow.data.video_writer import write_video
from mmflow.demo.faces import FacesCorpus
from mmflow.demo.impacts import ImpactsCorpus
from mmflow.demo.instruments import InstrumentsCorpus
from mmflow.experiment.results import write_results
from mmflow.experiment.running import run_schedule
from mmflow.experiment.schedule import Schedule
from mmflow.experiment.scoring import describe_models
from mmflow.report.page import render_page
from mmflow.stages.generate import generate
from mmflow.stages.prepare import prepare
from mmflow.stages.train import debug
from mmflow.tasks.audiovisual.faces import task as faces
from mmflow.tasks.audiovisual.impacts.hits import Hits
from mmflow.tasks.audiovisual.impacts.task import SoundFromVideo, match, precision_sum
from mmflow.tasks.audiovisual.separation.bss_eval import bss_eval
from mmflow.tasks.audiovisual.separation.duets import duets_among
from mmflow.tasks.audiovisual.separation.spectra import Spectra


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("count", [2, 3])
def test_separation_scores_equal_mir_evals(count):
    random = np.random.default_rng(count)
    sources = random.standard_normal((count, 6_000)).cumsum(axis=1) % 5 - 2.5
    echo = np.roll(sources, 40, axis=1) + random.normal(0, 0.1, sources.shape)
    tries = np.stack(
        [sources + 0.4 * echo[::-1], np.roll(echo, 1, axis=0)]
    )  # the second is swapped
    expected = [mir_eval.separation.bss_eval_sources(sources, own, False)[:3] for own in tries]
    np.testing.assert_allclose(bss_eval(sources, tries).swapaxes(0, 1), expected, atol=1e-4)
    assert (bss_eval(sources, 0 * tries) == -60).all()


def test_the_warp_is_the_papers_and_a_full_mask_changes_nothing():
    spectra, samples = Spectra(), torch.randn(65_535)
    mixture = spectra.stft(samples)
    assert spectra.warp(mixture.abs()).shape == (256, 256)
    bins = torch.linspace(0, 1, 513)
    torch.testing.assert_close(spectra.warp(bins), (21 ** torch.linspace(0, 1, 256) - 1) / 20)
    torch.testing.assert_close(spectra.unwarp(spectra.warp(bins)), bins, atol=1e-4, rtol=0)
    torch.testing.assert_close(spectra.masked(torch.ones(1), mixture, 65_535), samples)


def test_onset_precision_is_scikit_learns():
    hits = Hits(np.array([1.0, 2, 3]), np.array([""] * 3), (0.5, 3.5))
    found = match(np.array([0.2, 0.95, 1.05, 2.2, 3]), np.array([9, 1, 2, 3, 4]), hits)
    assert found.tolist() == [[1, 2, 3, 4], [0, 1, 0, 1]]
    random = np.random.default_rng(0)
    videos = [random.integers([[9], [2]], size=(2, size)).astype(float) for size in (20, 0, 30)]
    rises, right = np.hstack(videos)
    expected = average_precision_score(right, rises)
    assert precision_sum(rises, right) / right.sum() == pytest.approx(expected)


def test_recall_is_the_mean_over_all_galleries(monkeypatch):
    monkeypatch.setattr(faces, "GALLERY", 4)
    galleries = np.array(list(itertools.combinations(range(6), 3)))
    expected = [((galleries < ahead).sum(axis=1) < 2).mean() for ahead in range(7)]
    assert faces.expected_recall(np.arange(7), np.zeros(7, int), 7, 2) == pytest.approx(expected)
    assert faces.expected_recall(np.array([0]), np.array([6]), 7, 2) == pytest.approx(2 / 4)


PARAMS = """
generate:
  duets: {kind: instruments, videos: 10, seconds: 3, duets: 4}
  hits: {kind: impacts, videos: 24, seconds: 4}
  faces: {kind: faces, speakers: 150, clips: 4, seconds: 0.5, link: 1}
datasets:
  duets: {corpus: music, path: data/generated/duets, features: {audio: {kind: waveform},
    video: {kind: frames, size: 64, fps: 2}}}
  hits: {corpus: greatest_hits, path: data/generated/hits}
  faces: {corpus: voxceleb, path: data/generated/faces, features: {
    audio: {kind: waveform, sample_rate: 4000}, video: {kind: frames, size: 24}}}
experiments:
  duets: {dataset: duets, task: separation, split: {validation: 0}, models: {sound_of_pixels:
    {steps: 16, levels: 4, spectra: {rows: 128}, colouring: 0,
     train: {epochs: 14, batch_size: 8, lr: 0.005}}}}
  hits: {dataset: hits, task: sound_from_video, split: {validation: 0}, models: {
    visually_indicated_sounds: {seconds: 0.7, width: 32, train: {epochs: 16, batch_size: 8}}}}
  faces: {dataset: faces, task: face_from_voice, split: {validation: 0}, seeds: [0, 1], models: {
    face_network: {features: 8, decoder_channels: 4, train: {epochs: 20, lr: 0.01}},
    speech2face: {width: 4, seconds: 0.25, train: {epochs: 12}}}}
"""


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    summaries = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := make_project(tmp_path_factory.mktemp("audiovisual"), PARAMS))
        for name in (project := Project()).names("experiments"):
            generate(project, name)
            prepare(project, name)
            schedule = Schedule(parse_experiment(project, name))
            assert not run_schedule(schedule, lambda fits: None)
            summaries[name] = write_results(project, schedule, describe_models(schedule))
    (folder / "report.html").write_text(render_page(folder / "results", summaries))
    return folder


def test_the_report_plays_sound_and_video_and_says_what_a_face_is(trained):
    page = (trained / "report.html").read_text()
    assert (page.count("<video"), page.count("<audio")) == (4, 7)
    assert "media-src data:" in page
    assert "identifies nobody" in page


def test_separation_follows_the_frames(trained):
    scores = {
        label: own["nsdr"] for label, own in read_json(trained / "metrics/duets.json").items()
    }
    assert abs(scores["mixture"]) < 1e-6
    assert 3 < min(scores["nmf"], scores["sound_of_pixels"]) < scores["ideal_binary_mask"]
    model = mmflow.load(trained / "results/duets/sound_of_pixels").model
    data = Dataset.open(trained / "data/shards/duets")
    duet = next(duets_among(data, np.arange(len(data))))
    swapped = model.separate(replace(duet, videos=duet.videos[::-1]))
    np.testing.assert_allclose(swapped[::-1], model.separate(duet), atol=1e-5)


def test_mixtures_are_of_different_videos(trained):
    model = mmflow.load(trained / "results/duets/sound_of_pixels").model
    data, random = Dataset.open(trained / "data/shards/duets"), np.random.default_rng(0)
    batch = model.sample(data, rows := np.array([3, 3, 20, 3]), random)
    assert (rows[batch["partners"]] != rows).all()
    assert not model.sample(data, rows[:2], random)["heard"].any()
    spectra, sounds, batch["gains"] = model.spectra, 2 * batch["sounds"], torch.full((4, 1, 3), 2.0)
    summed = sounds + sounds[batch["partners"]] * batch["heard"][:, None]
    expected = spectra.warp(spectra.stft(summed).abs())
    torch.testing.assert_close(model.mix(batch)[0], expected, atol=1e-4, rtol=1e-3)


def test_the_official_masks_are_over_half_the_mixture_and_are_applied_whole(trained):
    data = Dataset.open(trained / "data/shards/duets")
    model = mmflow.load(trained / "results/duets/sound_of_pixels").model
    model.config = model.config.model_copy(update={"mask": "official"})
    targets = model.target_masks(
        torch.tensor([[1.0, 1.0]]), torch.tensor([[[0.7, 0.4], [0.6, 0.3]]])
    )
    assert targets.tolist() == [[[1, 0], [1, 0]]]
    model.masks = lambda looks, mixture: torch.tensor([0.6, 0.4])[:, None, None].expand(
        2, len(mixture), model.spectra.rows
    )
    duet = next(duets_among(data, rows := np.arange(len(data))))
    np.testing.assert_allclose(model.separate(duet), [duet.mixture, 0 * duet.mixture], atol=1e-4)
    labels = np.array(data.values("label"))
    for any_label in False, True:
        partners = [duet.videos[1].row for duet in duets_among(data, rows, any_label)]
        assert (labels[partners] == labels).any() == any_label


def test_material_accuracy_is_scikit_learns_balanced_accuracy():
    true, guessed = np.random.default_rng(0).choice(["a", "a", "a", "b", "c"], (2, 6, 10))
    records = [
        {"materials": [{"true": t, "predicted": g} for t, g in zip(*video, strict=True)]}
        for video in zip(true, guessed, strict=True)
    ]
    metric = SoundFromVideo().metrics(None, records)["material_accuracy"]
    expected = balanced_accuracy_score(true.ravel(), guessed.ravel())
    assert metric.score(metric.values(records)) == pytest.approx(expected)


def test_frozen_frame_features_find_hits(project, tmp_path):
    ImpactsCorpus(videos=10, seconds=3).write(tmp_path / "raw")
    features = {"audio": {"kind": "cochleagram"}, "video": {"kind": "frames", "size": 48}}
    model = {"frozen": {"backbone": "resnet18.a1_in1k"}, "width": 16, "contrast": 0, "epsilon": 3}
    model["train"] = {"epochs": 40, "batch_size": 8, "lr": 0.002}
    experiment = {"dataset": "d", "task": "sound_from_video", "split": {"validation": 0}}
    params = {
        "datasets": {"d": {"corpus": "greatest_hits", "path": "raw", "features": features}},
        "experiments": {"e": experiment | {"models": {"visually_indicated_sounds": model}}},
    }
    scores = fit_labels(project(params))["models"]["visually_indicated_sounds"]["scores"]
    assert scores["onset_ap"] > 0.5  # a guess has about 0.1
    folder = tmp_path / "results/e/visually_indicated_sounds"
    stored = read_jsonl(folder / "predictions.jsonl")[0]
    assert np.ptp(np.array(stored["loudness"])[:, 1]) < 1e-3  # without contrast
    found = mmflow.load(folder).predict(tmp_path / f"raw/{stored['id']}_denoised.mp4", out=tmp_path)
    times = [[hit["seconds"] for hit in each["hits"]] for each in (found, stored)]
    assert times[0] == pytest.approx(times[1], abs=0.03)


def test_predict_separates_a_duet(trained, tmp_path):
    folder, model = (
        trained / "data/generated/duets/duets",
        trained / "results/duets/sound_of_pixels",
    )
    videos = sorted(folder.glob("*.mp4"))
    output = run(tmp_path, "mmflow", "predict", model, *videos, "--pixel", "30,30", "--out", "é")
    gains = []
    for video, line in zip(videos, map(json.loads, output.splitlines()), strict=True):
        true = np.stack(
            [soundfile.read(file)[0] for file in sorted(folder.glob(f"{video.stem}-*"))]
        )
        made = [soundfile.read(tmp_path / s["audio"], true.shape[1])[0] for s in line["sources"]]
        sdr = bss_eval(true, np.stack([made, [true.sum(axis=0)] * 2]))[0]
        gains.append(sdr[0] - sdr[1])
        assert Image.open(tmp_path / line["map"]).size == (128, 64)
        assert soundfile.info(tmp_path / line["pixel_audio"]).duration == pytest.approx(3, abs=0.1)
    assert np.mean(gains) > 1.5
    with pytest.raises(mmflow.MmflowError, match="128 by 64 pixels"):
        mmflow.load(model).predict(videos[0], pixel=(5, 64))
    with pytest.raises(mmflow.MmflowError, match="takes no --synthesis"):
        mmflow.load(model).predict(videos[0], synthesis="example")


@pytest.mark.parametrize("synthesis", ["example", "parametric"])
def test_predict_gives_a_silent_video_its_sound(trained, tmp_path, synthesis):
    scores = read_json(trained / "metrics/hits.json")
    assert (
        scores["visually_indicated_sounds"]["onset_ap"]
        > 0.8
        > 0.4
        > scores["mean_sound"]["onset_ap"]
    )
    assert scores["mean_sound"]["material_accuracy_of_real_sounds"] > 0.95
    frames, times = [], []
    for number in range(18, 24):  # over several windows
        stem = trained / f"data/generated/hits/scene{number:04}"
        times += list(np.loadtxt(f"{stem}_times.txt", usecols=0, ndmin=1) + len(frames) / 30)
        frames += [np.asarray(f.image()) for f in all_frames(f"{stem}_denoised.mp4", 9)]
    write_video(silent := tmp_path / "silent.mp4", frames, 30)
    model = mmflow.load(trained / "results/hits/visually_indicated_sounds")
    found = model.predict(silent, out=tmp_path, synthesis=synthesis)
    sound = load_audio(tmp_path / found["video"], 1_000 * 16, 60)[0]
    assert len(sound) / 16_000 == pytest.approx(24, abs=0.1)
    assert len(list(all_frames(found["video"], 60))) == len(frames)
    before, after = (
        np.array([sound[int((time + lag) * 16_000) :][:1_600].std() for time in times])
        for lag in (-0.2, 0)
    )
    assert np.mean(after > 2 * before) > 0.7
    listed = np.array([hit["seconds"] for hit in found["hits"]])
    assert np.mean(np.abs(listed[:, None] - times).min(axis=0) < 0.1) > 0.7


def test_with_few_speakers_a_guess_does_not_score_100(trained):
    data, chance = Dataset.open(trained / "data/shards/faces"), trained / "results/faces/chance"
    model, rows = mmflow.load(chance).model, np.arange(12)
    scores = faces.FaceFromVoice().validate(model, data, rows).scores
    assert next(iter(scores.items())) == ("matching_accuracy", 0.5)
    assert scores["recall_at_10"] is None


def test_a_voice_finds_its_face_and_the_face_network_stays_frozen(trained, tmp_path):
    scores = read_json(trained / "metrics/faces.json")
    assert (scores["chance"]["gallery"], scores["chance"]["recall_at_10"]) == pytest.approx(
        (30, 1 / 3)
    )
    assert scores["speech2face"]["recall_at_10"] > 0.55
    assert scores["speech2face"]["matching_accuracy"] > 0.65
    assert scores["speech2face"]["shuffled_recall_at_10"] == pytest.approx(1 / 3, abs=0.08)
    alone, within = (
        load_file(trained / f"results/faces/{label}/weights.safetensors")
        for label in ("face_network", "speech2face")
    )
    assert all(torch.equal(value, within[f"face_network.{name}"]) for name, value in alone.items())
    model = mmflow.load(trained / "results/faces/speech2face")
    found = model.predict(next(trained.glob("data/generated/faces/test/*/*/*.mp4")), out=tmp_path)
    assert "identifies nobody" in found["note"]
    line = read_jsonl(trained / "results/faces/speech2face/predictions.jsonl")[0]
    found = model.predict(trained / "data/generated/faces" / line["id"], out=tmp_path)
    expected = model.model.face_network.draw(torch.tensor([line["features"]]))[0]
    np.testing.assert_allclose(Image.open(found["face"]), expected, atol=1)


@pytest.mark.parametrize(
    "model", ["duets/sound_of_pixels", "hits/visually_indicated_sounds", "faces/speech2face"]
)
def test_memory_does_not_grow_with_an_inputs_length(trained, tmp_path, model):
    predictor, peaks = mmflow.load(trained / "results" / model), []
    for seconds in 25, 25, 100:
        sound = np.random.default_rng(0).uniform(-0.1, 0.1, 8_000 * seconds)
        write_video(
            file := tmp_path / "a.mp4", np.zeros((seconds, 16, 16, 3), "u1"), 1, sound, 8_000
        )
        tracemalloc.start()
        predictor.predict(file, out=tmp_path)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1] + 100_000


@pytest.mark.parametrize(
    ("name", "label", "corpus"),
    [
        ("music", "sound_of_pixels", InstrumentsCorpus(videos=2, seconds=1, duets=0)),
        ("speech2face", "speech2face", FacesCorpus(speakers=5, clips=1, seconds=0.5)),
        ("greatest_hits", "visually_indicated_sounds", ImpactsCorpus(videos=4, seconds=2)),
    ],
)
def test_the_papers_settings_train(project, tmp_path, monkeypatch, capsys, name, label, corpus):
    """Their optimisers, losses and backbones, made narrow."""
    corpus.write(tmp_path / "raw")
    save_file(timm.create_model("resnet10t").state_dict(), tmp_path / "net.safetensors")
    name = f"{name}_paper"
    text = (CHECKOUT / f"pipelines/{name}.yaml").read_text()
    for old, new in {
        r"/data/[\w-]+": "raw",
        r"backbone: resnet[\w.]+": "backbone: resnet10t, weights: net.safetensors",
        r"\b(width|hidden|components|steps|decoder_width): \d+": r"\1: 4",
        "size: 224": "size: 32",
        "seconds: 6": "seconds: 0.3",
    }.items():
        text = re.sub(old, new, text)
    prepare(opened := project(text), name)
    debug(opened, name, label)
    captured = capsys.readouterr()
    assert "'loss'" in captured.out + captured.err
