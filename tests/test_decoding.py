"""The CTC lattice, n-gram models and beam search, each against enumeration."""

import gzip
import itertools
import math
import tracemalloc
from collections import Counter, defaultdict

import numpy as np
import pytest
import torch
import torchaudio

from mmflow import MmflowError, ops
from mmflow.tasks.speech.decoding import ngrams
from mmflow.tasks.speech.decoding.decoder import Decoder, survey_decoder
from mmflow.tasks.speech.decoding.kneser_ney import kneser_ney
from mmflow.tasks.speech.decoding.settings import DecoderSettings
from mmflow.tasks.speech.text import Units

ARPA = r"""Beginning of data mark: \data\
ngram 1=nr

\data\
ngram 1=7
ngram 2=3
ngram 3=1

\1-grams:
-99 <s> -0.3
-0.8 </s>
-1.9 <UNK>
-0.5 A -0.2
-0.9 AB -0.6
-0.7 B
-1.2 BAA -0.1

\2-grams:
-0.2 <s> A -0.4
-0.1 A B -0.25
-0.3 AB </s>

\3-grams:
-0.05 <s> A AB
\end\
"""


def random_outputs(frames, units, seed):
    logits = 2 * torch.randn(frames, units, generator=torch.Generator().manual_seed(seed))
    return logits.double().log_softmax(dim=1).numpy()


def every_path(log_probs):
    for path in itertools.product(range(log_probs.shape[1]), repeat=len(log_probs)):
        units = tuple(unit for unit, _ in itertools.groupby(path) if unit)
        yield path, units, math.exp(sum(log_probs[t, unit] for t, unit in enumerate(path)))


@pytest.mark.parametrize("labels", [(), (1,), (1, 2, 2), (2, 1, 2, 1)])
def test_the_lattice_equals_enumeration(labels):
    log_probs = random_outputs(6, 3, len(labels))
    paths = {path: chance for path, units, chance in every_path(log_probs) if units == labels}
    posteriors, total = ops.ctc_posteriors(log_probs, labels)
    assert total == pytest.approx(math.log(sum(paths.values())))
    expected = sum(np.eye(3)[list(path)] * chance for path, chance in paths.items())
    np.testing.assert_allclose(posteriors, expected / sum(paths.values()), atol=1e-12)
    best = [labels[state // 2] if state % 2 else 0 for state in ops.ctc_align(log_probs, labels)]
    assert tuple(best) == max(paths, key=paths.get)


def test_the_lattice_equals_torchs():
    logits = torch.tensor(random_outputs(300, 9, 0), requires_grad=True)
    labels = torch.randint(1, 9, (70,))
    loss = torch.nn.functional.ctc_loss(logits.log_softmax(dim=1), labels, [300], [70], 0, "sum")
    loss.backward()
    posteriors, total = ops.ctc_posteriors(outputs := logits.detach(), labels)
    assert -total == pytest.approx(loss.item())
    np.testing.assert_allclose(outputs.exp() - logits.grad, posteriors, atol=1e-9)
    states = ops.ctc_align(outputs, labels)
    expected = torchaudio.functional.forced_align(outputs[None], labels[None])[0][0]
    assert np.array_equal(np.append(labels, 0)[states // 2] * (states % 2), expected)
    with pytest.raises(MmflowError, match="no path"):
        ops.ctc_align(outputs[:2], [1, 1])


def arpa_score(words):
    """By the format's own definition."""
    table = {}
    for section in ARPA.lower().split("-grams:")[1:]:
        for line in section.split("\\")[0].strip().splitlines():
            chance, *rest = line.split()
            backoff = float(rest.pop()) if rest[-1][0] == "-" else 0
            table[tuple(rest)] = float(chance), backoff

    def chance(ngram):
        if ngram in table:
            return table[ngram][0]
        return table.get(ngram[:-1], (0, 0))[1] + chance(ngram[1:])

    known = ("<s>", *(word if (word,) in table else "<unk>" for word in words), "</s>")
    return math.log(10) * sum(chance(known[: end + 1][-3:]) for end in range(1, len(known)))


CHARACTERS = Units("char", [" ", "a", "b"], {}, False)
LEXICON = {"a": ["x", "y"], "b": ["y"], "ab": ["x y"], "baa": ["y x x", "x y"]}


def readings(units, spelt, listed):
    """Every sequence of words that these units spell."""
    symbols = [units.symbols[unit - 1] for unit in spelt]
    if units.kind == "word":
        return [symbols]
    if units.kind == "char":
        words = "".join(symbols).split()
        return [words] if not listed or set(words) <= set(LEXICON) else []
    if " " in units.symbols:
        cuts = [[" ".join(word) for word in "".join(symbols).split()]]
    else:
        gaps = itertools.product(" |", repeat=max(len(symbols) - 1, 0))
        joined = ("".join(itertools.chain(*zip(symbols, [*own, ""], strict=False))) for own in gaps)
        cuts = [text.split("|") if text else [] for text in joined]
    options = ([[word for word in LEXICON if way in LEXICON[word]] for way in cut] for cut in cuts)
    return [list(words) for own in options for words in itertools.product(*own)]


@pytest.mark.parametrize("with_model", [False, True])
@pytest.mark.parametrize(
    ("units", "listed"),
    [
        (CHARACTERS, False),
        (CHARACTERS, True),
        (Units("word", ["a", "ab", "c"], {}, False), False),
        (Units("phone", [" ", "x", "y"], {}, False), True),
        (Units("phone", ["x", "y"], {}, False), True),
    ],
    ids=["any characters", "listed characters", "words", "phones", "phones without spaces"],
)
def test_a_wide_beam_equals_exhaustive_search(tmp_path, units, listed, with_model):
    (tmp_path / "lm.gz").write_bytes(gzip.compress(ARPA.replace("\n", "\r\n").encode()))
    lines = (f"{word.upper()} {way}\n" for word, ways in LEXICON.items() for way in ways)
    (tmp_path / "lexicon").write_text("".join(lines))
    files = {"lm": tmp_path / "lm.gz"} if with_model else {}
    files |= {"lexicon": tmp_path / "lexicon"} if listed else {}
    settings = DecoderSettings(beam=3_000, n_best=5, threshold=500, unit_threshold=500, **files)
    decoder = Decoder(settings, units, survey_decoder(settings, units, []))
    for seed in range(3):
        totals = defaultdict(float)
        for _, spelt, chance in every_path(log_probs := random_outputs(6, len(units), seed)):
            for words in readings(units, spelt, listed):
                totals[" ".join(words)] += chance
        scores = {text: math.log(total) + 0.4 * len(text.split()) for text, total in totals.items()}
        for text in scores if with_model else ():
            unknown = sum(word not in LEXICON for word in text.split()) * (units.kind == "char")
            scores[text] += 0.7 * arpa_score(text.split()) - 5 * unknown
        found = decoder.best(log_probs, 0.7 * with_model, 0.4)
        assert [own for _, own in found] == pytest.approx(sorted(scores.values())[:-6:-1], abs=1e-5)
        assert [own for _, own in found] == pytest.approx([scores[t] for t, _ in found], abs=1e-5)


def test_a_word_that_the_lexicon_lacks_does_not_cost_those_after_it(tmp_path):
    (tmp_path / "lexicon").write_text("aab -\nb -\n")
    settings = DecoderSettings(lexicon=tmp_path / "lexicon")
    decoder = Decoder(settings, CHARACTERS, survey_decoder(settings, CHARACTERS, []))
    sure = 25 * (np.eye(4)[[2, 2, 2, 1, *[3, 1] * 6]] - 1)  # "a b b b b b b"
    assert decoder.best(sure, 0, 0)[0][0].endswith("b b b b")


def test_the_best_path_need_not_be_the_best_transcript():
    log_probs, settings = np.log([[0.6, 1e-9, 0.4, 1e-9]] * 2), DecoderSettings(beam=2)
    decoder = Decoder(settings, CHARACTERS, survey_decoder(settings, CHARACTERS, []))
    assert decoder.best(log_probs, 0, 0) == [("a", pytest.approx(math.log(0.64)))]


@pytest.mark.parametrize("order", [1, 2, 4])
def test_an_estimated_model_sums_to_one_after_any_words(order):
    random = np.random.default_rng(0)
    sentences = [list(random.choice(list("aabcd"), random.integers(6))) for _ in range(40)]
    words, model = kneser_ney(sentences, order)
    for state in range(len(model.edges) + 1):
        probabilities = (ngrams.follow(model, state, word)[0] for word in range(len(words)))
        assert sum(map(math.exp, probabilities)) == pytest.approx(1, abs=1e-5)


def test_kneser_ney_counts_contexts_and_not_uses():
    sentences = [["san", "francisco"]] * 9 + [[word, "glasses"] for word in "abc"]
    words, model = kneser_ney(sentences, 2)
    glasses, francisco = (ngrams.follow(model, 0, words.index(w)) for w in ("glasses", "francisco"))
    assert glasses[0] > francisco[0]


def kneser_ney_by_counting(sentences, order):
    """Yields each n-gram with its log probability and back-off weight, from plain dictionaries."""
    counts = [Counter() for _ in range(order + 1)]
    for words in sentences:
        marked = ("<s>", *words, "</s>")
        for stop in range(2, len(marked) + 1):
            counts[min(stop, order)][marked[max(stop - order, 0) : stop]] += 1
    for size in range(order, 1, -1):  # lower orders count the contexts that a word follows
        counts[size - 1].update(ngram[1:] for ngram in counts[size])
    counts[1]["<unk>",] += 0
    probabilities = {(): 1 / len(counts[1])}
    backoffs = {}
    for level in counts[1:]:
        count_of_counts = Counter(level.values())
        once, twice = count_of_counts[1], count_of_counts[2]
        discount = min(max(once / max(once + 2 * twice, 1), 0.1), 0.9)
        totals, distinct = Counter(), Counter()
        for ngram, count in level.items():
            totals[ngram[:-1]] += count
            distinct[ngram[:-1]] += count > 0
        backoffs |= {context: discount * distinct[context] / totals[context] for context in totals}
        for ngram, count in level.items():
            discounted = max(count - discount, 0) / totals[ngram[:-1]]
            probabilities[ngram] = discounted + backoffs[ngram[:-1]] * probabilities[ngram[1:]]
    probabilities["<s>",] = 1e-99
    for ngram in filter(None, probabilities):
        yield ngram, math.log(probabilities[ngram]), math.log(backoffs.get(ngram, 1))


@pytest.mark.parametrize("order", [1, 2, 3, 8])
def test_an_estimated_model_equals_one_from_plain_counting(order):
    random = np.random.default_rng(order)
    sentences = [list(random.choice(list("aaabbcdefg"), random.integers(5))) for _ in range(60)]
    words, model = kneser_ney(sentences, order)
    expected = {ngram: values for ngram, *values in kneser_ney_by_counting(sentences, order)}
    paths = [()]
    for edge in model.edges.tolist():
        paths.append((*paths[edge >> 32], words[edge & 0xFFFFFFFF]))
    assert sorted(paths[1:]) == sorted(expected)
    found = np.c_[model.probabilities, model.backoffs][1:]
    np.testing.assert_allclose(found, [expected[path] for path in paths[1:]], atol=1e-4)
    assert [paths[node] for node in model.shorter[1:]] == [path[1:] for path in paths[1:]]


def test_an_estimate_takes_under_150_bytes_for_each_word():
    words = np.random.default_rng(0).zipf(1.1, (10_000, 20)) % 5_000
    kneser_ney([["a"]], 2)  # which compiles
    tracemalloc.start()
    kneser_ney((list(map(str, sentence)) for sentence in words), 5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 150 * words.size


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\n\\data\\", "", r"has no line \\data"),
        ("\\end\\", "", "ends before"),
        ("-0.1 A B -0.25", "-0.1 A", "line 20 is no 2-gram"),
        ("-0.7 B", "nan B", "line 15 is no 1-gram"),
        ("<s> A AB", "B A AB", "without their first words"),
        ("2=3", "2=300000000", "Prune it"),
    ],
)
def test_a_bad_arpa_file_is_named(tmp_path, old, new, message):
    (file := tmp_path / "a.arpa").write_text(ARPA.replace(old, new))
    with pytest.raises(MmflowError, match=rf"a\.arpa.*{message}"):
        ngrams.build(ngrams.read_arpa(file), file)


@pytest.mark.parametrize(
    ("name", "count"), [("an4/etc/an4.lm", 108), ("lm-lexicon/mfa/test_lm.arpa", 35_263)]
)
def test_real_arpa_files(corpora, name, count):
    assert len(ngrams.build(ngrams.read_arpa(corpora / name), name)[1].edges) == count
