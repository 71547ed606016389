"""NMN's layouts from dependency parses, and the model on questions that its grammar lacks."""

import importlib.util

import numpy as np
import pytest
from helpers import fit_labels, write_table
from PIL import Image

import mmflow
from mmflow.core.files import read_json
from mmflow.demo.clevr import ClevrCorpus
from mmflow.tasks.vqa.reasoning.layouts import layout_of
from mmflow.tasks.vqa.reasoning.parses import Word, parse_with_spacy, question_key, read_parses
from mmflow.tasks.vqa.reasoning.syntax import layout_by_grammar

needs_spacy = pytest.mark.skipif(
    not importlib.util.find_spec("en_core_web_sm"), reason="needs spaCy's model en_core_web_sm"
)
PAPERS = (
    "measure[exist] combine[and] attend[red] "
    "combine[and] attend[shape] re-attend[above] attend[circle]"
)


def conllu(question, words):
    """From triples such as `red ADJ 5 amod`."""
    lines = [f"# text = {question}"]
    for number, (word, tag, head, relation) in enumerate(map(str.split, words.split(",")), 1):
        lines.append(f"{number}\t{word}\t_\t{tag}\t_\t_\t{head}\t{relation}\t_\t_")
    return "\n".join(lines) + "\n\n"


def above(colour):
    return conllu(
        f"Is there a {colour} shape above a circle?",
        f"Is VERB 0 root, there PRON 1 expl, a DET 5 det, {colour} ADJ 5 amod, shape NOUN 1 nsubj, "
        "above ADP 8 case, a DET 8 det, circle NOUN 5 nmod, ? PUNCT 1 punct",
    )


def by_spacy(questions):
    return list(map(layout_of, parse_with_spacy("en_core_web_sm", questions)))


def test_a_universal_dependencies_parse_gives_the_papers_layout(tmp_path):
    (file := tmp_path / "a.conllu").write_bytes(
        b"\xef\xbb\xbf" + above("red").replace("\n", "\r\n").encode()
    )
    parse = read_parses(file)[question_key("is there a red shape  above a circle ?")]
    assert layout_of(parse) == PAPERS.split()
    file.write_text(above("red").replace("\t5\tdet", "\t_\tdet"))
    with pytest.raises(mmflow.MmflowError, match=r"a\.conllu, line 4 is not a parsed word"):
        read_parses(file)


def test_every_parse_gives_a_whole_tree(corpora):
    """Those of a treebank, and the same with heads at random, which make cycles."""
    random, arities = np.random.default_rng(0), {"attend": 0, "combine": 2}
    parses = list(read_parses(next((corpora / "ud-ewt").glob("*dev*"))).values())
    assert len(parses) > 1_800
    for parse in parses:
        tangled = [Word(*w[:3], random.integers(len(parse) + 1), w.relation) for w in parse]
        for layout in filter(None, map(layout_of, (parse, tangled))):
            owed = 1 + np.cumsum([arities.get(name.split("[")[0], 1) - 1 for name in layout])
            assert (owed[-1], owed[:-1].min()) == (0, 1)


@needs_spacy
def test_spacy_lays_out_real_questions(corpora):
    examples = {
        "Is there a red shape above a circle?": PAPERS,
        "What color is the truck?": "classify[color] attend[truck]",
        "Is the bus full of passengers?": "measure[is] combine[and] attend[bus] combine[and] "
        "attend[full] attend[passenger]",
    }
    assert by_spacy(examples) == [layout.split() for layout in examples.values()]
    questions = read_json(next((corpora / "vqa2").glob("*questions.json")))["questions"]
    layouts = by_spacy(item["question"] for item in questions)
    assert np.mean([layout[1:] != ["attend[thing]"] for layout in layouts]) > 0.95


@needs_spacy
def test_spacy_agrees_with_the_grammar_on_generated_questions(tmp_path):
    ClevrCorpus(scenes=30, width=48).write(tmp_path)
    listed = read_json(tmp_path / "questions/CLEVR_train_questions.json")["questions"]
    questions = [item["question"] for item in listed]
    pairs = zip(by_spacy(questions), map(layout_by_grammar, questions), strict=True)
    assert np.mean([ours == grammars for ours, grammars in pairs]) > 0.97


@pytest.mark.parametrize("parser", ["conllu", pytest.param("spacy", marks=needs_spacy)])
def test_nmn_learns_from_parses_and_shows_them(project, tmp_path, parser):
    rows, random = [], np.random.default_rng(0)
    for number in range(60):
        pixels = random.integers(60, size=(32, 32, 3), dtype=np.uint8)
        pixels[8:24, 8:24, 2 * (number % 2)] = 255
        Image.fromarray(pixels).save(tmp_path / f"{number}.png")
        for colour, parity in ("red", 0), ("blue", 1):
            question = f"Is there a {colour} shape above a circle?"
            answer = "yes" if number % 2 == parity else "no"
            rows.append({"image": f"{number}.png", "question": question, "answer": answer})
    write_table(tmp_path / "list.csv", rows)
    (tmp_path / "a.conllu").write_text(above("red") + above("blue") + above("mauve"))
    nmn = {"width": 16, "channels": 16, "train": {"epochs": 25, "batch_size": 16, "lr": 0.01}}
    nmn |= {"parses": "a.conllu"} if parser == "conllu" else {"parser": "spacy"}
    features = {"image": {"kind": "picture", "size": [32, 32]}}
    params = {
        "datasets": {"d": {"corpus": "manifest", "path": "list.csv", "features": features}},
        "experiments": {"e": {"dataset": "d", "task": "vqa", "models": {"nmn": nmn}}},
    }
    scores = fit_labels(project(params))["models"]["nmn"]["scores"]
    assert scores["parsed"] == 1
    assert scores["accuracy"] > 0.9

    (tmp_path / "a.conllu").unlink()
    questions = ["Is there a mauve shape above a circle?", "Who rolled it?"]
    model = mmflow.load(tmp_path / "results/e/nmn")
    new_word, other = model.predict([tmp_path / "0.png"], question=questions)
    assert new_word["program"].startswith("measure[exist](combine[and](attend[?], ")
    assert (new_word["parse"][3]["text"], new_word["parse"][3]["head"]) == ("mauve", 5)
    assert (other["answer"] is None) == (parser == "conllu")
