"""Text in any script: its words, its error rates, and how it is shown."""
# ruff: noqa: RUF001

import sys

import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from helpers import listed_dataset, run, write_noise

from mmflow.config.datasets import parse_dataset
from mmflow.data.features.text import tokenize
from mmflow.data.shards import Dataset
from mmflow.stages.prepare import prepare
from mmflow.tasks.speech.subtitles import as_srt
from mmflow.tasks.speech.task import Speech
from mmflow.tasks.speech.text import Units, survey_units


@pytest.mark.parametrize(
    ("text", "some_words"),
    [
        ("コーヒーがとても美味しかったです", ["コーヒー", "が", "とても", "です"]),
        ("iPhone真的很好用", ["iPhone", "真的"]),
        ("ฉันชอบกินข้าวผัด", ["ฉัน", "ชอบ", "กิน"]),
        ("ＧＰＵ co\u00adoperate 👍🏽 नमस्ते l’été", ["GPU", "cooperate", "👍🏽", "नमस्ते", "l’été"]),
    ],
)
def test_words_are_found(text, some_words):
    assert [word for word in tokenize(text) if word in some_words] == some_words


def word_errors(said, heard, language=None):
    data = listed_dataset(2, text=[said, "and then some more words"])
    data.manifest = {"language": language}
    records = Speech().records(data, np.arange(1), [{"text": heard}])
    return Speech().measure(data, records)["wer"].sums()


@pytest.mark.parametrize(
    ("said", "heard", "errors", "words"),
    [
        ("İstanbul", "istanbul", 0, 1),
        ("zero\u200bwidth \ufeffsoft\u00adhyphen", "zerowidth softhyphen", 0, 2),
        ("ＡＢＣ １２", "abc 12", 0, 2),
        ("Straße", "STRASSE", 0, 1),
        ("می\u200cروم", "میروم", 0, 1),
        ("it is -5", "it is 5", 1, 3),
        ("it is \u22125.", "it is -5", 0, 3),
        ("$3.50, or 5%", "$3.50 or 5", 1, 3),
        ("pages 3-5, mid-2020", "pages 3 5 mid 2020", 0, 5),
        ("[noise] yes <unk> no ++UM++", "yes [laughter] no", 0, 2),
    ],
)
def test_what_counts_as_an_error(said, heard, errors, words):
    assert word_errors(said, heard) == [errors, words]


def test_turkish_keeps_its_dotless_i(project, tmp_path):
    assert word_errors("ISPARTA İLİ", "ısparta ili", "tr") == [0, 2]
    assert word_errors("kır", "kir", "tr") == [1, 1]
    write_noise(tmp_path / "a.wav")
    (tmp_path / "list.csv").write_text("audio,text\na.wav,IŞIK İLİ [noise]\n")
    block = {"corpus": "manifest", "path": "list.csv", "language": "tr"}
    opened = project({"datasets": {"d": block | {"features": {"audio": {}, "text": {}}}}})
    assert parse_dataset(opened, "d").features["text"].terms("IŞIK") == ["ışık"]
    prepare(opened, "d")
    data = Dataset.open(opened.shards / "d")
    units = Units(**survey_units(data.values("text"), "char", None, data.language))
    assert units.symbols == sorted(" ışkil")
    assert units.decode(units.encode("ışık ili")) == {"text": "IŞIK İLİ"}


def test_subtitles_put_no_spaces_into_japanese():
    written = ["今", "日", "は", "GPU", "で", "す。", "good", "day"]
    words = [{"word": word, "start": n / 10, "end": (n + 1) / 10} for n, word in enumerate(written)]
    assert as_srt(words).splitlines()[2::4] == ["今日はGPUです。", "good day"]


def test_figures_use_an_installed_font_that_has_the_script(tmp_path):
    """The font is installed after Matplotlib has listed the fonts, and draws 猫 as a black bar."""
    script = (
        "from pathlib import Path; import numpy, PIL.Image\n"
        "from mmflow.core.figures import new_figure, save_figure\n"
        "figure, (panel,) = new_figure(height=1, width=1)\n"
        "panel.set_xticks([0.5], ['猫'], size=30)\n"
        "save_figure(figure, Path('a.png'))\n"
        "print((numpy.array(PIL.Image.open('a.png').convert('L')) < 50).sum())\n"
    )
    run(tmp_path, sys.executable, "-c", "import matplotlib.font_manager")
    pen, font = TTGlyphPen(None), FontBuilder(1000)
    pen.moveTo((0, 0))
    for corner in (0, 1000), (1000, 1000), (1000, 0):
        pen.lineTo(corner)
    pen.closePath()
    font.setupGlyphOrder([".notdef", "cat"])
    font.setupCharacterMap({ord("猫"): "cat"})
    font.setupGlyf({".notdef": TTGlyphPen(None).glyph(), "cat": pen.glyph()})
    font.setupHorizontalMetrics(dict.fromkeys([".notdef", "cat"], (1000, 0)))
    font.setupHorizontalHeader(ascent=1000, descent=0)
    font.setupNameTable({"familyName": "Cats", "styleName": "Regular"})
    font.setupOS2(usWeightClass=400)
    font.setupPost()
    (tmp_path / "fonts").mkdir()
    font.save(tmp_path / "fonts/regular.ttf")
    black = run(tmp_path, sys.executable, "-c", script, XDG_DATA_HOME=tmp_path)
    assert int(black) > (30 / 72 * 110) ** 2 * 0.95
