"""Programs: the exact and the differentiable executor, the decoder's constraints, the grammars."""

import itertools
import json

import numpy as np
import pyarrow as pa
import pytest
import torch
from clevr_oracle import interpret
from helpers import make_project

from mmflow.config.project import Project
from mmflow.core.errors import MmflowError
from mmflow.data.clevr.executor import execute
from mmflow.data.clevr.grammar import END, Grammar
from mmflow.data.clevr.programs import Programs, as_nodes, programs_of
from mmflow.data.clevr.scenes import annotations_of, world_of
from mmflow.data.clevr.world import CLEVR, CLEVR_SYNONYMS
from mmflow.data.questions import QUESTION_COLUMNS
from mmflow.data.shards import Dataset
from mmflow.demo.clevr import ClevrCorpus
from mmflow.stages.prepare import prepare
from mmflow.tasks.vqa.reasoning.constraints import WellTyped
from mmflow.tasks.vqa.reasoning.mentions import Lexicon, Mentioned, with_antecedent
from mmflow.tasks.vqa.reasoning.n2nmn import LAYOUTS, expert_layout
from mmflow.tasks.vqa.reasoning.parser import Parser, reinforce
from mmflow.tasks.vqa.reasoning.parsing import ProgramCollator, ProgramSettings
from mmflow.tasks.vqa.reasoning.soft_executor import SURE, Concepts, execute_softly
from mmflow.tasks.vqa.reasoning.syntax import layout_by_grammar
from mmflow.tasks.vqa.task import hops_of
from mmflow.tasks.vqa.wording import words_of

GRAMMAR = CLEVR.grammar
LEXICON = Lexicon(CLEVR, CLEVR_SYNONYMS)


def without_images(folder, corpus):
    params = {"datasets": {"d": {"corpus": "clevr", "path": str(corpus), "features": {}}}}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(make_project(folder, params))
        prepare(Project(), "d")
    return Dataset.open(folder / "data/shards/d")


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    """The dataset, and each of its scenes as JSON."""
    folder = tmp_path_factory.mktemp("programs")
    ClevrCorpus(scenes=150, objects=(2, 10), hops=3, width=48).write(raw := folder / "raw")
    scenes = [
        s for file in sorted(raw.glob("scenes/*")) for s in json.loads(file.read_text())["scenes"]
    ]
    return without_images(folder, raw), scenes


def written_at_random(writing, seed=0):
    random, columns = np.random.default_rng(seed), []
    while writing.depth.any():
        allowed = writing.allowed()
        assert allowed.any(axis=1).all()
        tokens = (allowed * (1 + random.random(allowed.shape))).argmax(axis=1)
        columns.append(np.where(writing.depth, tokens, END))
        writing.push(tokens)
    return np.stack(columns, axis=1)


def test_the_executor_gives_every_stored_answer_of_clevr(corpora, tmp_path):
    data = without_images(tmp_path, corpora / "clevr")
    graphs, programs = annotations_of(data.sides["scenes"], CLEVR).graphs, programs_of(data, CLEVR)
    assert len(data) == 12_456
    assert execute(programs, graphs, data.rows_in("scenes")).texts() == data.values("label")
    trees = Programs.from_prefix(programs.prefix(np.arange(len(data))), CLEVR)
    assert execute(trees, graphs, data.rows_in("scenes")).texts() == data.values("label")
    assert np.mean([layout_by_grammar(text) is not None for text in data.values("text")]) > 0.99


def test_the_executor_agrees_with_a_plain_interpreter_on_any_program(generated):
    data, scenes = generated
    tokens = written_at_random(WellTyped(GRAMMAR, 6_000, np.arange(6_000) % 10 + 2))
    rows = np.arange(len(tokens)) % len(scenes)
    graphs = annotations_of(data.sides["scenes"], CLEVR).graphs
    expected = [
        interpret(as_nodes(own, CLEVR), scenes[row]) for own, row in zip(tokens, rows, strict=True)
    ]
    assert execute(Programs.from_prefix(tokens, CLEVR), graphs, rows).texts() == expected
    assert 0.1 < expected.count(None) / len(expected) < 0.9


@pytest.mark.parametrize(
    "nodes",
    [
        [],
        [("scene", [], [])],  # no answer
        [("scene", [], []), ("query_color", [0], [])],  # of a set
        [("scene", [], []), ("filter_color", [0], ["pink"]), ("count", [1], [])],
        [("scene", [], []), ("tally", [0], [])],
        [("scene", [], []), ("count", [], [])],
        [("scene", [], []), ("count", [0, 0, 0], [])],
        [("scene", [], []), ("count", [1], [])],
        [("scene", [], []), ("count", [30_000], [])],
        [("scene", [], []), ("count", [-7], [])],
        [("scene", [], []), ("count", [0], []), ("exist", [0], []), ("less_than", [1, 2], [])],
    ],
)
def test_an_ill_formed_program_is_invalid(generated, nodes):
    program = [dict(zip(("function", "inputs", "value_inputs"), n, strict=True)) for n in nodes]
    programs = Programs.from_arrow(
        pa.chunked_array([[program]], QUESTION_COLUMNS["program"]), CLEVR
    )
    graphs = annotations_of(generated[0].sides["scenes"], CLEVR).graphs
    assert execute(programs, graphs, np.array([0])).texts() == [None]
    assert (programs.prefix(np.array([0])) == END).all()


def test_generated_questions_are_right_varied_and_balanced(generated):
    data, scenes = generated
    pairs = zip(data.values("program"), data.rows_in("scenes"), strict=True)
    assert [interpret(program, scenes[row]) for program, row in pairs] == data.values("label")
    assert set(programs_of(data, CLEVR).tokens) == set(range(len(GRAMMAR.names)))
    hops = [
        sum(node["function"][:4] in ("rela", "same") for node in nodes)
        for nodes in data.values("program")
    ]
    in_pieces = Dataset(data.table.to_batches(400), data.manifest)
    assert hops_of(in_pieces).tolist() == hops
    assert max(hops) >= 3
    types, labels = np.array(data.values("question_type")), np.array(data.values("label"))
    assert np.unique(types, return_counts=True)[1].tolist() == pytest.approx([300] * 5, abs=10)
    for kind in "exist", "compare_number", "compare_attribute":
        assert 0.4 < np.mean(labels[types == kind] == "yes") < 0.6
    assert all(map(layout_by_grammar, data.values("text")))


@pytest.mark.parametrize("hard", [True, False])
def test_sure_concepts_make_the_soft_executor_exact(generated, hard):
    data, rows = generated[0], generated[0].rows_in("scenes")
    truth = annotations_of(data.sides["scenes"], CLEVR)
    has = (truth.attributes[rows][..., None] == np.arange(len(CLEVR.values))).any(axis=2)
    related = truth.graphs.related[rows][..., :4, None] >> np.arange(has.shape[1]) & 1
    concepts = Concepts(
        torch.tensor(truth.real[rows]),
        torch.tensor(np.where(has, 0, -2 * SURE)).float(),
        torch.tensor(SURE * (2 * related - 1)).float().transpose(1, 2),
    )
    tokens = programs_of(data, CLEVR).prefix(np.arange(len(data)))
    answers = execute_softly(tokens, concepts, CLEVR, hard)[0].argmax(1)
    assert [CLEVR.answers[answer] for answer in answers] == data.values("label")


@pytest.mark.parametrize("grammar", [GRAMMAR, LAYOUTS])
def test_whatever_is_written_is_well_typed_and_ends(grammar):
    for row in written_at_random(WellTyped(grammar, 500, 9)):
        stack = []
        for token in reversed(row[row != END]):
            assert [stack.pop() for _ in range(grammar.arity[token])] == [
                kind for kind in grammar.takes[token] if kind >= 0
            ]
            stack.append(grammar.gives[token])
        assert (len(stack), grammar.can_answer[row[0]], len(row) <= 9) == (1, True, True)


def test_mentions_allow_the_true_program_and_no_other_concepts(generated):
    data = generated[0]
    found = LEXICON.find(list(map(words_of, data.values("text"))))
    true = programs_of(data, CLEVR).prefix(np.arange(len(data)))
    for own, other in zip(written_at_random(Mentioned(CLEVR, found, True)), true, strict=True):
        concepts = [
            sorted(name for name in GRAMMAR.decode(row) if "[" in name) for row in (own, other)
        ]
        assert concepts[0] == concepts[1]
    words = words_of("Are there more big red balls than cubes that are left of the tiny thing?")
    writing = Mentioned(CLEVR, LEXICON.find([words]), True)
    program = (
        "greater_than count filter_size[large] filter_color[red] filter_shape[sphere] scene "
        "count filter_shape[cube] relate[left] unique filter_size[small] scene"
    )
    for token in GRAMMAR.encode([program.split()]).T:
        assert writing.allowed()[0, token]
        writing.push(token)
    assert not writing.depth.any()


def test_mentions_allow_the_true_programs_of_clevrs_own_questions(corpora, tmp_path):
    data = without_images(tmp_path, corpora / "clevr")
    rows = np.flatnonzero(np.array(data.values("split")) == "validation")
    questions = [with_antecedent(words_of(text)) for text in data.values("text", rows)]
    assert np.mean([";" in text for text in data.values("text", rows)]) > 0.1
    collator = ProgramCollator(ProgramSettings(longest=50), CLEVR, None)
    writing = Mentioned(CLEVR, LEXICON.find(questions), True)
    is_allowed = np.ones(len(rows), bool)
    for tokens in collator.programs(data, rows).T:
        allowed = writing.allowed()
        is_allowed &= allowed[writing.rows, tokens] | (tokens == END)
        writing.push(np.where(is_allowed, tokens.clip(0), allowed.argmax(axis=1)))
    assert is_allowed.mean() > 0.9


def test_a_pronoun_stands_for_the_clause_before_it():
    words = with_antecedent(words_of("There is a cube; what is left of it?"))
    tokens = LEXICON.find([words])["mentions"][0]
    assert GRAMMAR.decode(tokens) == ["relate[left]", "filter_shape[cube]"]
    assert LEXICON.masked(words_of("How big is the big red ball?")) == [
        *("how", "big", "is", "the"),
        *["<value>"] * 3,
    ]


def test_programs_run_in_a_world_of_other_attributes(tmp_path):
    ClevrCorpus(world="toys", scenes=30, hops=2, width=48).write(raw := tmp_path / "raw")
    files = sorted(raw.glob("scenes/*"))
    scenes = [scene for file in files for scene in json.loads(file.read_text())["scenes"]]
    data = without_images(tmp_path, raw)
    world, rows = world_of(data), data.rows_in("scenes")
    assert list(world.attributes) == ["paint", "pattern", "toy"]
    assert "lime green" in world.attributes["paint"]
    expected = [
        interpret(own, scenes[row]) for own, row in zip(data.values("program"), rows, strict=True)
    ]
    graphs = annotations_of(data.sides["scenes"], world).graphs
    assert (
        execute(programs_of(data, world), graphs, rows).texts() == expected == data.values("label")
    )
    assert world_of(Dataset(data.table.to_batches(), data.manifest)) is world  # from programs
    found = Lexicon(world, {"ring": ["hoop"]}).find([words_of("Any striped lime green hoops?")])
    assert found["joined"][0, :3].tolist() == [False, True, True]

    del scenes[3]["objects"][0]["paint"]
    files[0].write_text(json.dumps({"scenes": scenes[:24]}))
    with pytest.raises(MmflowError, match=r"train_scenes\.json.*000003.*having paint"):
        without_images(tmp_path, raw)


def test_reinforce_estimates_the_gradient_of_the_expected_reward():
    """Against the sum over all programs of a tiny grammar."""
    grammar = Grammar({"a": ("x",), "b": ("x",), "f": ("x", "x"), "g": ("y", "x")}, ["y"])
    every = [["g", *["f"] * n, leaf] for n, leaf in itertools.product(range(3), "ab")]
    every, words = grammar.encode(every), torch.tensor([[2, 3]])
    torch.manual_seed(0)
    parser = Parser(grammar, 4, 8, 0)

    def rewards(tokens):
        return torch.tensor((tokens == 0).any(axis=1) * (tokens != END).sum(axis=1) / 4).float()

    def gradient(loss):
        return torch.cat([g.flatten() for g in torch.autograd.grad(loss, [*parser.parameters()])])

    probabilities = parser(words, WellTyped(grammar, 6, 4), every).log_probability.exp()
    assert probabilities.sum().item() == pytest.approx(1)
    exact = gradient(-(probabilities * rewards(every)).sum())
    sampled = parser(words, WellTyped(grammar, 40_000, 4), np.full((40_000, 1), END))
    for samples in 1, 4:
        loss = reinforce(sampled, rewards(sampled.tokens).view(-1, samples), 0).mean()
        estimate = torch.autograd.grad(loss, [*parser.parameters()], retain_graph=True)
        assert (torch.cat([g.flatten() for g in estimate]) - exact).norm() < 0.06 * exact.norm()


@pytest.mark.parametrize(
    ("question", "layout"),
    [
        (
            "Is there a red thing above a circle?",
            "measure[exist] combine[and] attend[red] re-attend[above] attend[circle]",
        ),
        (
            "There is a cube left of the ball; what is its color?",
            "classify[color] combine[and] attend[cube] re-attend[left] attend[ball]",
        ),
        (
            "How many things are either cubes or red objects?",
            "measure[count] combine[or] attend[cube] attend[red]",
        ),
        ("Why did the ball roll?", ""),
        ("Is there a ball " + "behind a ball " * 1_000, ""),
    ],
    ids=range(5),
)
def test_a_parse_gives_its_layout(question, layout):
    assert layout_by_grammar(question) == (layout.split() or None)


def test_a_program_gives_its_expert_layout():
    program = (
        "equal_color query_color unique filter_size[small] filter_shape[cube] scene "
        "query_color unique filter_shape[sphere] relate[left] unique scene"
    )
    assert expert_layout(program.split()) == ["compare", "find", "filter", "transform", "scene"]
