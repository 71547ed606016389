import json
import shutil

import pytest
import soundfile

from mmflow import MmflowError
from mmflow.data.corpora.librispeech import LibriSpeech
from mmflow.data.corpora.manifest import Manifest
from mmflow.data.corpora.sphinx import Sphinx
from mmflow.demo.speech import LEXICON

CLEAN = 'audio,text,speaker,split\na.wav,"héllo, there",ann,train\nb.wav,007,bob,test\n'
EXPECTED = [("a.wav", "héllo, there", "ann", "train"), ("b.wav", "007", "bob", "test")]


def read(path, content, **settings):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return [(e.id, e.text, e.group, e.split) for e in Manifest(**settings).examples(path)]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n,,,\n"),
        "My recordings, 2026\n\n" + CLEAN,
        CLEAN + "audio,text,speaker,split\n",
        CLEAN.replace("audio,text,speaker,split", " Audio Path, TEXT ,Speaker,Split"),
        CLEAN.replace("train", "Train").replace("\n", ",\n"),
        "audio;text;speaker;split\na.wav;héllo, there;ann;train\nb.wav;007;bob;test",
        'audio\ttext\tspeaker\tsplit\na.wav\t"héllo, there"\tann\ttrain\nb.wav\t007\tbob\ttest\n',
        "".join(
            json.dumps(dict(zip(["Audio", "text", "group", "split"], row, strict=True))) + "\n\n"
            for row in EXPECTED
        ),
    ],
)
def test_manifests_as_people_save_them(tmp_path, content):
    assert read(tmp_path / "m.csv", content) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("cp1252"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("a.wav,ann,hello\n", "no header"),
        ("audoi,text\na.wav,hello\n", "no column 'audio'.*audoi"),
        ("audio,text\na.wav,hello, there\n", "line 2 does not fit"),
        ('audio,text\na.wav,"hello\nb.wav,there\n', "line 2 does not fit"),
        ("audio,text,text\na.wav,b,c\n", "two columns"),
        ("audio,split\na.wav,trian\n", "line 2.*Did you mean 'train'"),
        ("audio;offset\na.wav;soon\n", "line 2.*no number"),
        ('{"audio": "a.wav"}\n{"audio": \n', "line 2 is not a JSON object"),
        ('{"audio": ' + "[" * 100_000, "line 1 .*Too deeply nested"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_manifest_names_the_file_and_cause(tmp_path, content, message):
    with pytest.raises(MmflowError, match=rf"m\.csv.*{message}"):
        read(tmp_path / "m.csv", content)


def test_named_columns(tmp_path):
    columns = {"media": "Clip", "text": "Words said", "group": "who"}
    found = read(tmp_path / "m.csv", "Clip,Words said,who,text\na.wav,hi,ann,no\n", columns=columns)
    assert found == [("a.wav", "hi", "ann", None)]


def test_common_voice(tmp_path):
    (tmp_path / "clips").mkdir()
    (tmp_path / "clips/dev1.mp3").touch()
    header = "client_id\tpath\tsentence\tup_votes\n"
    for name in "train", "dev", "test", "validated", "invalidated":
        rows = f'x\t{name}1.mp3\t"Stop, he said\t2\ny\t{name}2.mp3\tGo\t1\n'
        (tmp_path / f"{name}.tsv").write_text(header + rows)
    examples = list(Manifest().examples(tmp_path))
    assert [e.split for e in examples[::2]] == ["validation", "test", "train"]
    assert [e.text for e in examples[:2]] == ['"Stop, he said', "Go"]
    assert examples[0].media["audio"] == tmp_path / "clips" / "dev1.mp3"


def test_nemo_durations_cut_only_with_an_offset(tmp_path):
    rows = [{"audio_filepath": "/0.wav", "duration": 1.2}, {"offset": 3, "duration": 1.5}]
    lines = [json.dumps({"audio_filepath": "/a.wav", "text": "hi"} | row) for row in rows]
    (tmp_path / "train_manifest.json").write_text("\n".join(lines))
    examples = list(Manifest().examples(tmp_path))
    assert [(e.span, e.split) for e in examples] == [(None, "train"), ((3, 1.5), "train")]
    assert examples[0].id != examples[1].id


def test_librispeech_layout(tmp_path):
    for subset, speaker in ("train-clean-100", "19"), ("dev-other", "7"):
        chapter = tmp_path / "LibriSpeech" / subset / speaker / "198"
        chapter.mkdir(parents=True)
        (chapter / f"{speaker}-198.trans.txt").write_text(f"{speaker}-198-0000 IT'S HERE\r\n\n")
    found = [(e.id, e.text, e.group, e.split) for e in LibriSpeech().examples(tmp_path)]
    assert found == [
        ("7-198-0000", "IT'S HERE", "7", "validation"),
        ("19-198-0000", "IT'S HERE", "19", "train"),
    ]
    assert len(list(LibriSpeech(subsets=["dev-other"]).examples(tmp_path))) == 1
    with pytest.raises(MmflowError, match="Did you mean 'dev-other'"):
        list(LibriSpeech(subsets=["dev-othr"]).examples(tmp_path))


def test_sphinx_matches_transcripts_by_name(speech_corpus, tmp_path):
    shutil.copytree(speech_corpus / "etc", tmp_path / "etc")
    file = tmp_path / "etc" / "demo_test.transcription"
    lines = file.read_text().splitlines()
    file.write_text("\n".join(reversed(lines)))
    texts = [{e.id: e.text for e in Sphinx().examples(path)} for path in (speech_corpus, tmp_path)]
    assert texts[0] == texts[1]
    file.write_text("\n".join(lines[1:]))
    with pytest.raises(MmflowError, match=r"demo_test\.fileids, line 1"):
        list(Sphinx().examples(tmp_path))


def test_demo_phone_boundaries_are_exact(speech_corpus):
    for example in Sphinx().examples(speech_corpus):
        samples, _ = soundfile.read(audio := example.media["audio"])
        spans = [line.split() for line in audio.with_suffix(".phn").read_text().splitlines()]
        spelt = [phone for word in example.text.split() for phone in LEXICON[word]]
        assert [phone for *_, phone in spans if phone != "SIL"] == spelt
        assert int(spans[-1][1]) == len(samples)
        for start, end, phone in spans:
            assert (samples[int(start) : int(end)].std() < 0.005) == (phone == "SIL")


@pytest.mark.parametrize(
    ("reader", "folder", "splits", "groups"),
    [
        (Sphinx, "an4", {"train": 948, "test": 130}, 84),
        (LibriSpeech, "librispeech", {"train": 54}, 8),
    ],
)
def test_real_corpora(corpora, reader, folder, splits, groups):
    examples = list(reader().examples(corpora / folder))
    assert {split: sum(e.split == split for e in examples) for split in splits} == splits
    assert len({e.group for e in examples}) == groups
    assert all(e.media["audio"].is_file() and e.text and "<" not in e.text for e in examples)


def test_librispeech_can_leave_out_training_chapters(tmp_path):
    for speaker, subset in enumerate(["dev-clean", "test-clean", *["train-clean-100"] * 3]):
        (chapter := tmp_path / f"{subset}/{speaker}/1").mkdir(parents=True)
        (chapter / f"{speaker}-1.trans.txt").write_text(f"{speaker}-1-0000 HELLO\n")
    splits = [example.split for example in LibriSpeech(train_chapters=2).examples(tmp_path)]
    assert sorted(splits) == ["test", "train", "train", "validation"]
