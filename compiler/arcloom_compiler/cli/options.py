"""Options that the subcommands share, each group turned into the object it describes."""

import functools
import itertools
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from arcloom.cli.option_groups import Command, option_group
from arcloom.cli.writers import is_same_file
from arcloom.errors import file_error

if TYPE_CHECKING:
    from arcloom.graph.graph import Graph
    from arcloom.language.lexicon import Lexicon
    from arcloom_compiler.build import Build

FILE = click.Path(path_type=Path)

_MEMORY = re.compile(r"([0-9]+\.?[0-9]*) *([KMGT]?)I?B?")


def options(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Combine options, to be listed in this order."""
    return lambda command: functools.reduce(lambda f, add: add(f), reversed(decorators), command)


def check_output(_: click.Context, __: click.Parameter, path: Path | None) -> Path | None:
    """Fail before a long build, and not after it."""
    if path is None:
        return None
    if path.is_dir():
        raise file_error(path, "cannot write: it is a folder")
    if not path.exists() and not os.access(path.parent, os.W_OK):
        raise file_error(path, "cannot write: its folder is missing or read-only")
    return path


output_option = click.option(
    "-o", "--output", type=FILE, required=True, callback=check_output, help="The file to write."
)
tokens_option = click.option(
    "--tokens",
    type=FILE,
    required=True,
    help="tokens.txt, one token a line, vocab.json, tokenizer.json or a SentencePiece model.",
)
frame_shift_option = click.option(
    "--frame-shift",
    type=click.FloatRange(0, min_open=True),
    help="Seconds from one frame to the next, stored for word times.",
)
write_words_option = click.option(
    "--write-words",
    type=FILE,
    callback=check_output,
    help="Also write the word table, as Kaldi's words.txt.",
)
token_options = options(
    tokens_option,
    click.option("--blank", help="The blank's text or column. By default it is found by name."),
)
lexicon_options = options(
    click.option("--lexicon", type=FILE, help="Lines of a word, perhaps a probability, and units."),
    click.option(
        "--skip-unknown-units",
        is_flag=True,
        help="Leave out the lexicon's entries with units that the model lacks.",
    ),
)


def _parse_memory(_: click.Context, __: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    match = _MEMORY.fullmatch(text.upper())
    if not match or not float(match[1]):
        raise click.BadParameter("expected a size such as 500M or 8G")
    return int(float(match[1]) * 1024 ** (1 + "KMGT".index(match[2] or "M")))


def _start_build(quiet: bool, **budgets: Any) -> "Build":
    from arcloom_compiler.build import Build

    context = click.get_current_context()
    refuse_overwriting(context.params)
    build = Build(report=None if quiet else functools.partial(click.echo, err=True), **budgets)
    context.with_resource(build.watching())
    return build


build_options = option_group(
    "build",
    _start_build,
    {
        "--max-memory": {
            "metavar": "SIZE",
            "callback": _parse_memory,
            "help": "Stop past this much, such as 500M or 8G. By default, 90% of what is free.",
        },
        "--max-seconds": {"type": click.FloatRange(0), "help": "Stop after this long."},
        "--jobs": {"type": click.IntRange(1), "help": "Pynini processes to run at once."},
        "-q --quiet": {"is_flag": True, "help": "Do not show the stages."},
    },
)


def refuse_overwriting(arguments: dict[str, Any]) -> None:
    """Refuse an output that is another option's file, or one in the folder of `--text`."""
    paths = {name: path for name, path in arguments.items() if isinstance(path, Path)}
    for output, other in itertools.permutations(paths, 2):
        if output not in ("output", "write_words"):
            continue
        path, option = paths[output], f"--{other.replace('_', '-')}"
        if is_same_file(path, paths[other]):
            raise file_error(path, f"it is also {option}; write elsewhere")
        is_inside = paths[other].resolve() in path.resolve().parents
        if other in ("text", "perplexity") and is_inside and path.is_file():
            raise file_error(path, f"it is read as part of {option}; write elsewhere")


def read_optional_lexicon(
    path: Path | None, units: Mapping[str, int], skip_unknown_units: bool, build: "Build"
) -> "Lexicon | None":
    from arcloom.formats.lexicon import read_lexicon

    if path is None:
        return None
    with build.stage("read the lexicon") as stage:
        lexicon = read_lexicon(path, units, skip_unknown_units=skip_unknown_units)
        stage.done(f"{len(lexicon):,} entries")
    return lexicon


def write_graph(
    graph: "Graph", path: Path, build: "Build", frame_shift: float | None = None
) -> None:
    from arcloom.formats.graphs import save

    if frame_shift is not None:
        graph = graph.with_metadata(frame_shift=frame_shift)
    with build.stage("write", graph) as stage:
        save(graph, path)
        stage.done(describe_file(path))


def write_words(graph: "Graph", path: Path | None) -> None:
    from arcloom.formats.symbols import write_symbols

    if path is not None and graph.metadata.output_symbols is not None:
        write_symbols(graph.metadata.output_symbols, path)


def describe_file(path: Path) -> str:
    return f"{path}, {path.stat().st_size / 2**20:,.1f} MB"
