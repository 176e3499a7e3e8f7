"""`arcloom-compile ctc`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from arcloom.errors import ArcloomError
from arcloom_compiler.cli import options
from arcloom_compiler.cli.language import LanguageSource, garbage_options, language_options

if TYPE_CHECKING:
    from arcloom.graph.graph import Graph
    from arcloom_compiler.build import Build

_TOPOLOGIES = {"icefall": "exact", "k2": "exact", "wenet": "compact"}


@click.command()
@options.token_options
@options.lexicon_options
@click.option(
    "--lexicon-free",
    is_flag=True,
    help="The words of --lm are tokens, or --text makes such a model; or any tokens may follow "
    "each other. Any word can be written.",
)
@click.option("--silence-token", help="A token that may come before and after words.")
@click.option("--silence-probability", type=float, default=0.5, show_default=True)
@garbage_options
@click.option(
    "--on-the-fly",
    is_flag=True,
    help="Store the lexicon and the LM apart, for the search to compose with exact back-off.",
)
@click.option("--no-slots", is_flag=True, help="Take words such as $CONTACT as ordinary words.")
@click.option("--minimize", is_flag=True, help="Take longer, for a slightly smaller graph.")
@click.option(
    "--topology",
    help="Write a topology into the graph: exact, compact, minimal, any of those with -selfless, "
    "standard, spike, duration-limited:FRAMES or equally-spaced:BLANKS. By default the search "
    "applies exact CTC itself.",
)
@click.option(
    "--convention",
    type=click.Choice(list(_TOPOLOGIES)),
    help="Write icefall's HLG.fst, k2's text form or WeNet's TLG.fst, and not .arcs.",
)
@options.frame_shift_option
@options.output_option
@options.write_words_option
@options.build_options
@language_options
def command(
    tokens: Path,
    blank: str | None,
    lexicon: Path | None,
    skip_unknown_units: bool,
    lexicon_free: bool,
    silence_token: str | None,
    silence_probability: float,
    garbage: bool,
    garbage_cost: float | None,
    on_the_fly: bool,
    no_slots: bool,
    minimize: bool,
    topology: str | None,
    convention: str | None,
    frame_shift: float | None,
    output: Path,
    write_words: Path | None,
    build: "Build",
    language: LanguageSource,
) -> None:
    """Build the graph for a CTC model, from a language model, text, phrases or a grammar.

    With no --lexicon, words are spelled in the model's tokens.
    """
    language.check(is_optional=lexicon_free)
    garbage = garbage or garbage_cost is not None
    if lexicon_free and (garbage or silence_token or language.phrases or language.grammar):
        raise click.UsageError("--lexicon-free takes --lm or --text, and no garbage or silence")
    if lexicon_free and lexicon and not language.text:
        raise click.UsageError("with --lexicon-free, --lexicon only spells the words of --text")
    is_plain = bool(topology or convention) or output.suffix.lower() in (".fst", ".txt")
    if on_the_fly and (lexicon_free or minimize or is_plain):
        raise click.UsageError(
            "--on-the-fly writes .arcs, with no --lexicon-free, --minimize or --topology"
        )

    from arcloom.formats.tokens import read_tokens
    from arcloom.graph.topology import as_topology
    from arcloom_compiler import ctc, tidy
    from arcloom_compiler.lexicon_free import lexicon_free_graph
    from arcloom_compiler.optimize import minimize_graph

    topology = topology or _TOPOLOGIES.get(convention or "")
    as_topology(topology or "exact")
    token_set = read_tokens(tokens, blank=blank)
    entries = options.read_optional_lexicon(lexicon, token_set.columns, skip_unknown_units, build)
    make_tidier = tidy.token_tidier if lexicon_free else tidy.word_tidier
    words = None if entries is None or lexicon_free else entries.words
    sentences = None
    if language.given:
        sentences = language.read(lambda: make_tidier(token_set, entries), words, build)
    if lexicon_free:
        graph = lexicon_free_graph(token_set, sentences, build=build)
    else:
        graph = ctc.ctc_graph(
            token_set,
            sentences,
            entries,
            silence=silence_token,
            silence_probability=silence_probability,
            garbage=garbage,
            garbage_cost=garbage_cost,
            on_the_fly=on_the_fly,
            slots=not no_slots,
            build=build,
        )
    del sentences
    if is_plain and graph.metadata.slot_words is not None:
        slot = (graph.metadata.output_symbols or {})[graph.metadata.slot_words[0]]
        raise ArcloomError(
            f"{slot} is a slot, which only an .arcs graph with no --topology can hold; "
            "--no-slots takes it as an ordinary word"
        )
    if minimize:
        with build.stage("minimize", graph) as stage:
            graph = stage.done(minimize_graph(graph, build))
    if topology is not None:
        graph = _with_topology(graph, topology, convention, build)
    if convention is None:
        options.write_graph(graph, output, build, frame_shift)
    else:
        _export(graph, output, convention, build)
    options.write_words(graph, write_words)


def _with_topology(
    graph: "Graph", topology: str, convention: str | None, build: "Build"
) -> "Graph":
    from arcloom_compiler.ctc import apply_topology
    from arcloom_compiler.k2 import remove_epsilons

    if convention == "k2":
        with build.stage("remove ε", graph) as stage:
            graph = stage.done(remove_epsilons(graph, build))
    with build.stage("topology", graph) as stage:
        return stage.done(apply_topology(graph, topology))


def _export(graph: "Graph", path: Path, convention: str, build: "Build") -> None:
    from arcloom.formats.graphs import export_fst
    from arcloom_compiler.k2 import write_k2

    with build.stage("write", graph) as stage:
        (write_k2 if convention == "k2" else export_fst)(graph, path)
        stage.done(options.describe_file(path))
