"""`arcloom-compile wst`, its archive, and the losses reading it."""

import itertools
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import arcloom
from arcloom import ArcloomError, BypassRules, losses
from arcloom.formats.container import read_container, write_container

pytest.importorskip("pynini")

from arcloom_compiler import cli, training_graphs, wst

FILES = {
    "tokens": "p\nq\n<blk>\nr\n",
    "lexicon": "ONE 0.7 p\nONE 0.3 p q\nTWO 1 q r\nTWO 0.5 r\nTOO 1 q r\n",
    "text": "first ONE TWO ONE\nsilent\nsecond TOO\n",
    "confidences": "second 0.9\nfirst 0.2 0.8 0.4\nother 1\n",
}
PRONUNCIATIONS = {"ONE": {(0,): 0.7, (0, 1): 0.3}, "TWO": {(1, 3): 1, (3,): 0.5}}
LOG_PROBS = np.random.default_rng(0).normal(size=(7, 4))


def compile_wst(folder, *more, **changes):
    arguments = ["wst", "-q", "-o", str(folder / "graphs.arcs"), *more]
    for name, contents in (FILES | changes).items():
        (folder / name).write_bytes(contents.encode())
        arguments += [f"--{name}", str(folder / name)]
    return CliRunner().invoke(cli.main, arguments)


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wst")
    assert compile_wst(folder).output == ""
    return folder / "graphs.arcs"


def over_pronunciations(words, loss_of):
    total = 0.0
    for choice in itertools.product(*(PRONUNCIATIONS[word].items() for word in words)):
        tokens = [token for spelling, _ in choice for token in spelling]
        total += np.prod([weight for _, weight in choice]) * np.exp(-loss_of(tokens))
    return total


def test_bypass_sums_over_skips_and_pronunciations(archive):
    graphs = arcloom.TrainingGraphs.load(archive)
    assert list(graphs) == ["first", "silent", "second"]
    # The words kept, and the cost of each way to skip the rest.
    readings = [
        ("ONE TWO ONE", [0]),
        ("TWO ONE", [1.6]),
        ("ONE TWO", [1.2]),
        ("TWO", [2.8]),
        ("ONE", [3.2, 2.4]),
        ("", [4.8, 1.6 + 2.4, 3.2 + 1.2]),
    ]
    expected = sum(
        np.exp(-np.array(costs)).sum()
        * over_pronunciations(words.split(), lambda t: losses.bypass(LOG_PROBS, t, blank=2).loss)
        for words, costs in readings
    )
    found = losses.bypass(np.stack([LOG_PROBS] * 2), [graphs["first"], graphs["silent"]])
    np.testing.assert_allclose(found.losses, [-np.log(expected), -LOG_PROBS[:, 2].sum()], 1e-6)
    assert graphs["first"].tokens.tolist() == [0, 1, 3, 0]


@pytest.mark.parametrize("topology", ["exact", None])
def test_words_of_one_token_give_the_graphs_that_the_losses_build(monkeypatch, topology):
    monkeypatch.setattr(wst, "_WORDS_AT_ONCE", 7)
    random = np.random.default_rng(1)
    targets = [random.integers(1, 4, count) for count in (5, 0, 3, 6, 1)]
    confidences = [random.random(len(target)) for target in targets]
    rules = BypassRules(universal_bypass=True, insertion_cost=2.0)
    transcripts = {str(at): ["-abc"[token] for token in row] for at, row in enumerate(targets)}
    named = dict(zip(transcripts, confidences, strict=True))
    compiled = training_graphs(arcloom.TokenSet("-abc", 0), transcripts, None, named, rules=rules)
    log_probs, options = random.normal(size=(5, 12, 4)), {"alignment": True, "normalize": True}
    pairs = [
        (
            losses.bypass(log_probs, given, rules=rules, topology=topology, **options, **more)
            for given, more in (([*compiled.values()], {}), (targets, {"confidences": confidences}))
        ),
        (losses.otc(log_probs, given, **options) for given in ([*compiled.values()], targets)),
    ]
    for found, expected in pairs:
        assert found.loss == pytest.approx(expected.loss)
        np.testing.assert_allclose(found.gradient, expected.gradient, atol=1e-6)
        assert found.bypass_ratio == expected.bypass_ratio


def test_otc_stars_whole_words(archive):
    spikes = 12.0 * np.eye(4)[[0, 1, 2, 0, 2, 0]]
    graph = arcloom.TrainingGraphs.load(archive)["first"]
    steps = losses.otc(spikes, graph, self_loop_cost=9, alignment=True).alignments[0]
    assert [step[:2] for step in steps] == [(0, "kept"), (1, "starred"), (2, "kept")]


def test_the_archive_pickles_by_path_and_refuses_misuse(archive):
    graphs = pickle.loads(pickle.dumps(arcloom.TrainingGraphs.load(archive)))
    assert len(pickle.dumps(graphs)) < 400
    assert "third" not in graphs
    with pytest.raises(ArcloomError, match="no graph for the utterance 'third'"):
        graphs["third"]
    with pytest.raises(ArcloomError, match="is for 4 and blank 2"):
        losses.otc(LOG_PROBS, graphs["first"], blank=0)
    with pytest.raises(ArcloomError, match="is for 4 and blank 2"):
        losses.otc(LOG_PROBS[:, :3], graphs["first"])
    with pytest.raises(ArcloomError, match="already hold"):
        losses.bypass(LOG_PROBS, graphs["first"], confidences=0.1)


@pytest.mark.parametrize(
    "section", ["sources", "destinations", "input_labels", "arc_offsets", "state_offsets"]
)
@pytest.mark.parametrize("byte", [0x7F, 0xFF])
@pytest.mark.cpu_only("reads no scores")
def test_a_damaged_archive_is_refused(archive, tmp_path, section, byte):
    file = read_container(archive, "training-graphs")
    damaged = file.sections[section].copy()
    damaged[11] = byte
    sections = {**file.sections, section: damaged}
    write_container(tmp_path / "bad.arcs", "training-graphs", file.attributes, sections)
    with pytest.raises(ArcloomError):
        arcloom.TrainingGraphs.load(tmp_path / "bad.arcs")["first"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"confidences": "first 0.2 0.8\n"}, "line 1: 2 confidences for the 3 words"),
        ({"confidences": "first 0.2 0,8 1\n"}, "line 1: could not convert"),
        ({"confidences": "first 20 80 40\n"}, "line 1: a confidence is from 0 to 1"),
        ({"confidences": "first 1 1 1\n"}, "no confidences for 1 utterances: second"),
        ({"text": "second pq\n"}, "text: the lexicon lacks 1 of the words: pq"),
    ],
)
@pytest.mark.cpu_only("reads no scores")
def test_bad_files(tmp_path, changes, message):
    assert message in compile_wst(tmp_path, **changes).output
    assert not (tmp_path / "graphs.arcs").exists()


def test_odd_files_and_unknown_words(archive, tmp_path):
    odd = {name: "\ufeff" + text.replace("\n", " \r\n\r\n") for name, text in FILES.items()}
    odd["text"] = odd["text"].replace("TOO", "THREE").replace("TWO", "two,")
    assert compile_wst(tmp_path, "--unknown-word", "TOO", **odd).exit_code == 0
    found, expected = map(arcloom.TrainingGraphs.load, (tmp_path / "graphs.arcs", archive))
    for name in expected:
        assert losses.bypass(LOG_PROBS, found[name]).loss == pytest.approx(
            losses.bypass(LOG_PROBS, expected[name]).loss
        )


@pytest.mark.cpu_only("reads no scores")
def test_make_graph(archive, tmp_path, program):
    variables = [f"{name.upper()}={archive.with_name(name)}" for name in FILES]
    root, output = Path(__file__).parents[2], tmp_path / "made.arcs"
    (tmp_path / "recipes").symlink_to(root / "recipes")
    make = [program("make"), "-f", "recipes/graph.mk", f"BIN={Path(sys.executable).parent}"]
    subprocess.run(
        [*make, "graph", "KIND=wst", f"OUT={output}", *variables], cwd=tmp_path, check=True
    )
    assert output.read_bytes() == archive.read_bytes()
