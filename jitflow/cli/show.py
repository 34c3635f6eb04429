"""Describe what a model takes, gives, holds and lacks.

With --fetch or --feed, also list all the ops and feeds which that run would lack. Nothing is run.

examples:
  jitflow show export/classifier
  jitflow show frozen.pb --feed Mfcc --fetch labels_softmax --json
  jitflow show export/classifier -o classifier.html
"""

from __future__ import annotations

import argparse
import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from jitflow.cli.selection import add_model_arguments, chosen_signature, select
from jitflow.display import checked_picture_path, printable, web_page
from jitflow.errors import InvalidArgumentError
from jitflow.formats.model_files import Signature
from jitflow.model import description
from jitflow.model.stored import StoredModel
from jitflow.pictures.tables import Section, sections_html
from jitflow.storage.atomic import replace_file

_MOST_VARIABLES_SHOWN = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("--feed", metavar="NAME", action="append", default=[], help="a tensor that the run is given")
    parser.add_argument(
        "--all", action="store_true", help=f"list every variable, not the first {_MOST_VARIABLES_SHOWN}"
    )
    parser.add_argument(
        "-o", "--output", metavar="FILE", type=Path, help="draw the graph into a .svg file, or with the tables a .html"
    )
    parser.add_argument("--scope", metavar="NAME", default="", help="with -o, draw only the nodes named NAME/...")


def main(arguments: argparse.Namespace) -> None:
    output = arguments.output and checked_picture_path(arguments.output)
    if arguments.scope and not output:
        raise InvalidArgumentError("--scope chooses what -o FILE draws, so it needs that option")
    model = StoredModel(arguments.model, arguments.tags)
    signatures = _chosen(model, arguments)
    facts = description.file_facts(model) | description.variable_facts(model)
    facts["signatures"] = [description.signature_facts(model, *named) for named in signatures.items()]
    if output:
        drawn = signatures.get(model.default_name) or next(iter(signatures.values()))
        picture = description.signature_picture(model, drawn, arguments.scope)
        page = web_page(sections_html(_sections(facts, arguments)) + picture._repr_html_())
        replace_file(output, (picture.svg if output.suffix == ".svg" else page).encode())
    if arguments.json:
        print(json.dumps(facts, indent=2))
    elif not output:
        print("\n\n".join(map(_text, _sections(facts, arguments))))


def _chosen(model: StoredModel, arguments: argparse.Namespace) -> Mapping[str | None, Signature]:
    if arguments.fetch or arguments.feed:
        signature, fed = chosen_signature(model, arguments), select(model, arguments, arguments.feed)
        defaults = signature.defaults_besides(fed.inputs.values())
        return {None: replace(select(model, arguments, [*arguments.feed, *defaults]), defaults=defaults)}
    if arguments.signature:
        return {arguments.signature: model.signature(arguments.signature)}
    return description.all_signatures(model)


def _sections(facts: description.Facts, arguments: argparse.Namespace) -> list[Section]:
    title = ["This run"] if arguments.fetch or arguments.feed else []
    sections = [description.file_section(facts)]
    sections += [description.signature_section(each, *title) for each in facts["signatures"]]
    if facts["variables"]:
        sections.append(description.variable_section(facts, None if arguments.all else _MOST_VARIABLES_SHOWN))
    return sections


def _text(section: Section) -> str:
    widths = [max(map(len, column)) for column in zip(*section.rows, strict=True)]
    rows = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in section.rows]
    return "\n  ".join(map(printable, [section.title, *rows, *section.notes]))
