"""Where a command's results go: a file, standard output, or a folder with a file per utterance."""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from arcloom.cli.console import print_result
from arcloom.errors import file_error

if TYPE_CHECKING:
    from arcloom.formats.files import FilePath

Write = Callable[[str, bytes], object]

_UNSAFE_IN_NAMES = re.compile(r'^\.|[\x00-\x1f%/\\:*?"<>|]')
# The parameters of any command that name one file that it reads.
_INPUTS = (
    *("model", "words", "word_boundary", "input_symbols", "grammar", "tokens", "text", "lexicon"),
    *("reference", "hotwords", "utterance_hotwords", "spellings", "rescore", "graph_lm"),
)


@contextlib.contextmanager
def open_output(path: str) -> Iterator[Callable[[bytes], object]]:
    """Give a `write` for `-`, or for a file that appears whole at the end."""
    from arcloom.formats.files import compressing_output

    if path == "-":
        yield print_result
        return
    with compressing_output(path) as write:
        yield write


def folder_writer(folder: Path, suffix: str) -> Write:
    """Return a function that writes each utterance's file, named after it, into a folder."""
    from arcloom.formats.files import atomic_output

    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise file_error(folder, f"cannot make this folder: {error.strerror}") from None

    def write(utterance: str, part: bytes) -> None:
        name = _UNSAFE_IN_NAMES.sub(lambda found: f"%{ord(found[0]):02X}", utterance)
        with atomic_output(folder / f"{name}.{suffix}") as file:
            file.write(part)

    return write


def refuse_overwriting_inputs(outputs: Iterable[str], *, updates_graph: bool = False) -> None:
    """Refuse an output that the command reads. With `updates_graph`, an .arcs GRAPH may be one."""
    existing = [output for output in outputs if Path(output).is_file()]
    for name, output in itertools.product(_inputs(updates_graph) if existing else (), existing):
        if is_same_file(Path(name), Path(output)):
            raise file_error(output, "this is one of the inputs; name another output")


def is_same_file(one: Path, other: Path) -> bool:
    """Tell whether two names are one file's, or will be once it is written."""
    if one.exists() and other.exists():  # Their names may differ, if only in case.
        return one.is_file() and one.samefile(other)
    return one.resolve() == other.resolve()


def _inputs(updates_graph: bool) -> Iterator["FilePath"]:
    from arcloom.formats.container import kind_of
    from arcloom.formats.graphs import files_beside
    from arcloom.formats.scores import score_files

    given = {name: value for name, value in click.get_current_context().params.items() if value}
    yield from (given[name] for name in _INPUTS if name in given)
    yield from (filling.partition("=")[2] for filling in given.get("slot", ()))
    for name in given.keys() & {"scores", "archive"}:
        yield from score_files(given[name])
    if "graph" in given and not kind_of(given["graph"]):
        yield from (given["graph"], *files_beside(given["graph"]))
    elif "graph" in given and not updates_graph:
        yield given["graph"]
