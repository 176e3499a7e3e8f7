"""Forced alignment against a plain Viterbi pass, and the commands that take known transcripts."""

import itertools
import json
import tracemalloc

import numpy as np
import pytest
from click.testing import CliRunner

import arcloom
from arcloom import ArcloomError, cli
from arcloom.formats.transcripts import read_transcripts
from arcloom.language.spelling import spell
from arcloom.search import align_path
from gpu.plugin import on_the_cpu

TOKENS = arcloom.TokenSet(["<blk>", "|", *"ABCDE", '"'], blank=0)
WILD = -1


def unpruned_cost(log_probs, ids, blank=0, penalty=1.0):
    """Viterbi over all 2U + 1 states."""
    labels, wild = [blank], log_probs.shape[1]
    for token in ids:
        labels = [*labels[:-1], wild] if token == WILD else labels
        labels += [] if token == WILD else [token, blank]
    labels, rows = np.array(labels), log_probs.astype(float)
    rows = np.c_[rows, np.maximum(rows[:, blank], rows.max(axis=1) - penalty)]
    jumps = np.where((np.arange(len(labels)) % 2 == 1) & (labels != np.roll(labels, 2)), 0, -np.inf)
    best = np.full(len(labels) + 2, -np.inf)
    best[2] = 0
    for row in rows:
        best[2:] = np.maximum(np.maximum(best[2:], best[1:-1]), best[:-2] + jumps) + row[labels]
    return -best[-2:].max()


def spoken(text):
    """Confident scores, a frame for each character; `_` is the blank."""
    columns = [TOKENS.columns.get(character, 0) for character in text]
    return np.log(np.where(np.eye(len(TOKENS))[columns], 0.9993, 0.0001)).astype(np.float32)


@pytest.mark.parametrize("segment", [3, 1024])
def test_random_cases_have_the_unpruned_cost(sized, monkeypatch, segment):
    monkeypatch.setattr(align_path, "_SHORTEST_SEGMENT", segment)
    monkeypatch.setattr(align_path, "FIRST_LIMIT", 0.5)
    random = np.random.default_rng(segment)
    for case in range(sized(300, 60)):
        blank, frames = case % 4, random.integers(0, 60)
        log_probs = (random.choice([0, 1, 20]) * random.normal(size=(frames, 4))).astype("f4")
        log_probs[random.random(log_probs.shape) < 0.15 * (case % 3 == 0)] = -np.inf
        choices = [WILD] * (case % 5 == 0) + [column for column in range(4) if column != blank]
        ids = random.choice(choices, random.integers(0, frames + 2))
        expected = unpruned_cost(log_probs, ids, blank)
        if expected == np.inf:
            with pytest.raises(ArcloomError, match=r"need \d+ frames|-inf"):
                arcloom.align(log_probs, ids, blank, wildcard=WILD)
            continue
        found = arcloom.align(log_probs, ids, blank, wildcard=WILD)
        assert found.cost == pytest.approx(expected, abs=1e-9)
        with on_the_cpu():  # Every device breaks ties alike.
            usual = arcloom.align(log_probs, ids, blank, wildcard=WILD)
        assert found.columns.tolist() == usual.columns.tolist()
        assert found.wildcards == usual.wildcards
        read = [column for column, _ in itertools.groupby(found.columns) if column != blank]
        assert read == [int(token.text) for token in found.tokens] == list(ids[ids != WILD])


def test_times_and_confidences():
    log_probs = spoken("_AAB|__C_C_|")
    log_probs[3, 3] = np.log(0.4)
    by_text = arcloom.align(log_probs, "Ab, cc!", tokens=TOKENS)
    by_ids = arcloom.align(log_probs, [2, 3, 1, 4, 4, 1], tokens=TOKENS)
    assert [word[:3] for word in by_text.words] == [("Ab,", 1, 4), ("cc!", 7, 10)]
    assert [word[:3] for word in by_ids.words] == [("AB", 1, 4), ("CC", 7, 10)]
    assert [token[:3] for token in by_text.tokens[:3]] == [("A", 1, 3), ("B", 3, 4), ("|", 4, 5)]
    assert by_text.words[0].confidence == pytest.approx((2 * 0.9993 + 0.4) / 3)


def test_logits_give_the_same_spans_and_confidences():
    log_probs = spoken("_AAB|__C_C_|")
    shifts = np.random.default_rng(0).normal(9, 20, (len(log_probs), 1))
    expected = arcloom.align(log_probs, "AB CC", tokens=TOKENS).words
    found = arcloom.align(log_probs + shifts, "AB CC", tokens=TOKENS).words
    assert [word[:3] for word in found] == [word[:3] for word in expected]
    assert [word.confidence for word in found] == pytest.approx([0.9993] * 2)


def test_pyctcdecodes_word_frames(shared_data):
    folder = shared_data / "formats/emissions"
    case = json.loads((folder / "expected.json").read_text())["decodes"]["pyctcdecode"]
    [(_, logits)] = arcloom.read_scores(folder / "pyctcdecode/logits.npy")
    for name in ("tokens.json", "tokens.txt"):
        tokens = arcloom.read_tokens(folder / "pyctcdecode" / name)
        words = arcloom.align(logits, case["text"], tokens=tokens).words
        expected = [frames for _, *frames in case["word_frames"]]
        np.testing.assert_allclose([word[1:3] for word in words], expected, atol=2)
        assert 0.5 < min(word.confidence for word in words) <= 1


def test_wildcards_cover_other_speech_or_nothing():
    found = arcloom.align(spoken("_AB|_DE_D|_C|_"), "* AB * C", tokens=TOKENS, wildcard="*")
    assert [word[:3] for word in found.words] == [("AB", 1, 3), ("C", 11, 12)]
    assert [span[:3] for span in found.wildcards] == [("*", 5, 10)]
    assert found.cost == pytest.approx(4 - 14 * np.log(0.9993), abs=1e-5)


def test_a_lexicon_of_spellings_need_not_have_every_word():
    lexicon = arcloom.Lexicon(
        ["AB", "DE", "DE", "X"], [(2, 3), (6,), (5, 6, 1), (2,)], [0, 2, 1, 0]
    )
    found = arcloom.align(spoken("DE|A|C|"), "de X C", tokens=TOKENS, lexicon=lexicon)
    assert "".join(token.text for token in found.tokens) == "DE|A|C|"


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((spoken("AA"), [2, 2]), {}, "need 3 frames"),
        ((spoken("AA"), [0]), {}, "is the blank"),
        ((spoken("AA"), [8]), {}, "outside 0 to 7"),
        ((spoken("AA"), [2], 8), {}, "there are 8 columns"),
        ((spoken("AA"), "A"), {}, "needs tokens="),
        ((spoken("AA"), "A 42"), {"tokens": TOKENS}, "cannot spell 1 of the words: 42"),
        ((spoken("AA").T, "A"), {"tokens": TOKENS}, "transposed"),
        ((spoken("AA").T, [1]), {}, "transposed"),
        ((np.exp(spoken("AA")), [2]), {}, "probabilities"),
        ((spoken("AA") * [[1], [np.nan]], [2]), {}, "frame 1, column 0 is NaN"),
        ((spoken("AA"), [2]), {"wildcard_penalty": -1}, "wildcard_penalty"),
    ],
)
def test_bad_arguments(arguments, options, message):
    with pytest.raises(ArcloomError, match=message):
        arcloom.align(*arguments, **options)


@pytest.mark.cpu_only("measures the host's memory")
def test_memory_stays_small_when_nothing_can_be_pruned():
    log_probs, ids = np.zeros((40_000, 8), np.float16), np.arange(8000) % 7 + 1
    arcloom.align(log_probs[:9], ids[:3])
    tracemalloc.start()
    assert arcloom.align(log_probs, ids).cost == 0
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(log_probs) * len(ids) / 6


@pytest.mark.parametrize("case", ["silence", "untranscribed", "wildcard", "never spoken"])
@pytest.mark.large
def test_ten_hard_minutes(shared_data, case):
    tokens = arcloom.read_tokens(shared_data / "speech/chars-tokens.txt")
    texts = read_transcripts(shared_data / "speech/text")
    scores = dict(arcloom.read_scores(shared_data / "speech/chars-clean.npz"))
    parts = list(scores.values())
    ids = [[c for word in spell(tokens, texts[name]) for c in word] for name in scores]
    if case == "silence":
        parts.insert(30, np.repeat(parts[0][:1], 6000, axis=0))
    elif case == "never spoken":
        ids.insert(30, ids[1])
    else:
        ids[30:39] = [[WILD] * (case == "wildcard")]
    log_probs, flat = np.concatenate(parts[:-20]), list(itertools.chain(*ids[:-20]))
    assert len(log_probs) > 28_000
    found = arcloom.align(log_probs, flat, wildcard=WILD)
    assert found.cost == pytest.approx(unpruned_cost(log_probs, flat), abs=1e-6)


def run(folder, command, scores, text, *more):
    np.savez(folder / "scores.npz", **{name: spoken(said) for name, said in scores.items()})
    (folder / "tokens").write_text("\n".join(TOKENS.texts))
    (folder / "text").write_text(text)
    files = [folder / "scores.npz", "--tokens", folder / "tokens", "--text", folder / "text"]
    return CliRunner().invoke(cli.main, [command, *map(str, files), *more])


@pytest.mark.cpu_only("the commands run on the CPU")
def test_align_command(tmp_path):
    scores = {"bad": "A", "../up": '_A"|DD|C|', "unlisted": "A|"}
    options = ["--frame-shift", "0.1", "--wildcard", "…", "--textgrid", str(tmp_path / "grids")]
    result = run(tmp_path, "align", scores, '../up A" … C\nbad ABC\n', *options)
    assert result.stdout.splitlines() == [
        '../up 1 0.100 0.200 A" 0.9993',
        "../up 1 0.400 0.300 …",
        "../up 1 0.700 0.100 C 0.9993",
    ]
    assert result.exit_code == 1
    assert "utterance bad: the transcript's 4 tokens need 4 frames" in result.stderr
    assert "has no line for it" in result.stderr
    (grid,) = (tmp_path / "grids").iterdir()
    words = [line.strip() for line in grid.read_text("utf-8").split("item [2]")[0].splitlines()]
    texts = [line.removeprefix("text = ") for line in words if line.startswith("text")]
    assert texts == ['""', '"A"""', '""', '"…"', '"C"', '""']
    ends = [line.removeprefix("xmax = ") for line in words if line.startswith("xmax")]
    assert ends == ["0.9", "0.9", "0.1", "0.3", "0.4", "0.7", "0.8", "0.9"]


@pytest.mark.cpu_only("the commands run on the CPU")
def test_align_a_plain_text_by_tokens(tmp_path):
    options = ["--plain", "--level", "tokens", "--frame-shift", "1", f"-o{tmp_path}/ctm"]
    run(tmp_path, "align", {"book": "A|B|"}, "a\nb\n", *options)
    assert [line.split()[4] for line in (tmp_path / "ctm").read_text().splitlines()] == [*"A|B|"]


@pytest.mark.cpu_only("the commands run on the CPU")
def test_check_command(tmp_path):
    scores = {"right": "_AB|_CD|_", "wrong": "_AB|_DE|_CD|_EAC|_BA|_", "slip": "_ABCEABCD|_"}
    text = "right AB CD\nwrong AB BCB CD BA EDE\nslip ABCDABCD\n"
    assert run(tmp_path, "check", scores, text).stdout.splitlines() == [
        "wrong\t2\twrong\tBCB\tDE\t5",
        "wrong\t4\tmissing\t\tEAC\t13",
        "wrong\t5\textra\tEDE\t\t21",
    ]
    assert run(tmp_path, "check", scores, text, "--utterances").stdout == "wrong\t0.600\t3\t5\n"
