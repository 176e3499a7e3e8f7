"""A slip on the command line or in a call is named in one line, and costs no file."""

import io
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import arcloom
from arcloom import ArcloomError
from commands import DEMO, run, start

VERSION_1 = Path(__file__).parents[1] / "formats/version1"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(VERSION_1 / "ctc.arcs", "g.arcs")
    Path("g.txt").write_text("0 0 1 1 1\n0 0 2 2 0\n0\n")
    Path("words.txt").write_text("<eps> 0\ncafe\u0301 1\ntea 2\n", "utf-8")
    Path("text").write_text("u tea\nv tea\n")
    Path("dev").mkdir()
    np.save("dev/u.npy", [[-1.0, -1.0]])
    Path("dev/list.scp").write_text("u u.npy\n")
    Path("lat").write_text("u \n0 1 1 1,1,1\n1 0,0,\n\n")


def contents():
    return {file: file.read_bytes() for file in Path().rglob("*") if file.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        "decode g.txt dev -o words.txt",
        "decode g.txt dev -o dev/u.npy",
        "decode g.txt dev/list.scp --lattices dev/u.npy",
        "decode g.arcs dev --slot NAME=text -o text",
        "import g.txt -o g.txt",
        "export g.arcs -o g.arcs",
        "export g.txt -o g.fst --write-words g.txt",
        "draw g.txt lat -o lat",
        "tune g.txt dev --reference text -o text",
    ],
)
def test_no_command_overwrites_what_it_reads(command):
    before = contents()
    assert "one of the inputs" in run(*command.split(), status=1).stderr
    assert contents() == before


def test_an_input_under_another_name_is_not_overwritten():
    Path("other.arcs").hardlink_to("g.arcs")
    assert "one of the inputs" in run("export", "g.arcs", "-o", "other.arcs", status=1).stderr


def test_an_arcs_graph_may_be_updated_but_two_outputs_may_not_be_one():
    run("import", "g.arcs", "--frame-shift", 0.25, "-o", "g.arcs")
    assert arcloom.load("g.arcs").metadata.frame_shift == 0.25
    assert "same place" in run("export", "g.arcs", "-o", "x", "--write-words=./x", status=1).stderr


@pytest.mark.skipif(sys.platform == "win32", reason="has no /dev/stdout")
def test_a_dash_exports_to_standard_output():
    printed, _ = start("export", "g.txt", "--fst-type=text", "-o", "-").communicate()
    assert "0\t0\t1\t1\t1\n" in printed and not Path("-").exists()


def test_other_files_given_as_scores_are_named_once():
    arcloom.write_lattices("lat.ark", arcloom.read_lattices("lat"))
    Path("ali.ark").write_bytes(b"u \0B\4\1\0\0\0\4\2\0\0\0")
    Path("wide.ark").write_text("u [ 1 2 ]\n", "utf-16")
    Path("nan.ark").write_text("u [\n1 2\n\n3 nan ]\n")
    causes = {"text": "not a file of scores", "lat.ark": "a lattice", "ali.ark": "other binary"}
    causes |= {"wide.ark": "save the file as UTF-8", "nan.ark": "row 1 has a bad number: 'nan'"}
    for name, cause in causes.items():
        [line] = run("decode", "g.txt", name, status=1).stderr.splitlines()
        assert name in line and cause in line


def test_too_few_columns_for_a_bare_fst_suggest_the_model():
    np.save("narrow.npy", -np.ones((3, 1)))
    assert "final.mdl" in run("decode", "g.txt", "narrow.npy", status=1).stderr


def test_a_phone_table_given_as_words_gets_a_warning(caplog):
    graph = arcloom.load(VERSION_1 / "kaldi.arcs")
    texts = [*(f"p{label}" for label in range(graph.arcs.output_labels.max() + 1)), "#0", "#1"]
    Path("phones.txt").write_text("".join(f"{text} {n}\n" for n, text in enumerate(texts)))
    arcloom.load(VERSION_1 / "kaldi.arcs", words="phones.txt")
    assert "as phones.txt does" in caplog.text


def test_accents_match_a_table_that_encodes_them_the_other_way():
    Path("g.txt").write_text("0 0 1 caf\u00e9 1\n0 0 2 tea 0\n0\n", "utf-8")
    decoder = arcloom.Decoder(arcloom.load("g.txt", words="words.txt"))
    assert decoder.decode([[-1, -1]]).text == "tea"
    assert decoder.decode([[-1, -1]], hotwords=["caf\u00e9"]).text == "cafe\u0301"


@pytest.mark.parametrize("name", ["scores.ark", "scores.txt"])
@pytest.mark.parametrize("key", ["\nu ", ""])
def test_a_byte_order_mark_before_a_text_matrix(name, key):
    Path(name).write_text(f"{key}[\n1 2 ]\n", "utf-8-sig")
    assert [matrix.tolist() for _, matrix in arcloom.read_scores(name)] == [[[1, 2]]]


@pytest.mark.skipif(sys.platform != "linux", reason="sets the locale as Linux does")
def test_a_scripts_file_names_do_not_depend_on_the_locale():
    shutil.copy("dev/u.npy", "é.npy")
    Path("list.scp").write_text("u é.npy\n", "utf-8")
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    process = start("decode", "g.txt", "list.scp", env=os.environ | locale)
    assert process.communicate()[0] == "u 2\n"


@pytest.mark.parametrize("path", [None, "", io.BytesIO(), ["g.arcs"]])
def test_what_is_no_path(path):
    graph, lm = arcloom.load("g.arcs"), arcloom.LanguageModel.load(DEMO / "lm.arpa")
    for call in (
        *(arcloom.load, arcloom.read_tokens, arcloom.LanguageModel.load, lm.save),
        lambda path: arcloom.save(graph, path),
        lambda path: list(arcloom.read_scores(path)),
        lambda path: arcloom.write_lattices(path, {}),
    ):
        with pytest.raises(ArcloomError, match=r"the path (must be a file's name|is empty)"):
            call(path)


def test_arguments_of_another_type():
    graph, scores = arcloom.load("g.txt"), np.log(np.full((2, 2), 0.5))
    lattice = arcloom.Decoder(graph).lattice(scores)
    for name, call in {
        "words": lambda: arcloom.load("g.txt", words={1: "a"}),
        "graph": lambda: list(arcloom.read_lattices("lat", "g.txt")),
        "each lattice": lambda: arcloom.write_lattices("out", lattice),
        "beam": lambda: arcloom.Decoder(graph, beam=10**400),
        "the reference": lambda: lattice.oracle(None),
        "log_prob": lambda: lattice.rescore_nbest(2, "lm.arpa"),
        "weight": lambda: lattice.rescore_nbest(2, len, weight=None),
        "wildcard_penalty": lambda: arcloom.align(scores, [1], wildcard_penalty=None),
        "bypass_cost": lambda: arcloom.losses.otc(scores, [1], bypass_cost=None),
        "fastemit": lambda: arcloom.losses.rnnt(scores[None], [1], fastemit="1e-3"),
        "token_bypass_cost": lambda: arcloom.losses.wst(scores[None], [1], token_bypass_cost=None),
    }.items():
        with pytest.raises(ArcloomError, match=f"^{name} (must|needs)"):
            call()


def test_a_field_that_metadata_lacks_is_named():
    with pytest.raises(arcloom.ArcloomError, match="no field 'frameshift'"):
        arcloom.load("g.arcs").with_metadata(frameshift=0.02)
