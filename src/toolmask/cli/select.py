"""`toolmask select`."""

import json
from pathlib import Path
from typing import IO

import click

from toolmask.cli.options import encoder_dir_option, option, read_json
from toolmask.core.conversation import Conversation
from toolmask.core.errors import InputError
from toolmask.core.selection import Reason, Selection
from toolmask.formats.messages import read_conversation
from toolmask.formats.tools import tool_list
from toolmask.selector import Selector

_WHY_ALL = {
    Reason.SMALL_CATALOG: "an untrained selector passes a small catalog whole",
    Reason.UNFAMILIAR_REQUEST: "too few tools stand out",
    Reason.UNREADABLE_TEXT: "the encoder reads English text only",
}


@click.command()
@click.argument("text", required=False)
@option("--tools", type=click.File("rb"), required=True, help="OpenAI, Converse or MCP tools.")
@option("--messages", type=click.File("rb"), help="OpenAI or Converse messages, in place of TEXT.")
@option("--top", type=click.IntRange(min=1), default=10, help="Rows of the table.")
@option("--json", "as_json", is_flag=True, help="Print the shortlist and whole ranking as JSON.")
@encoder_dir_option
def select(
    text: str | None,
    tools: IO[bytes],
    messages: IO[bytes] | None,
    top: int,
    as_json: bool,
    encoder_dir: Path | None,
) -> None:
    """Rank the tools for a request, or for the next step of a conversation.

    Files are JSON; a FILENAME of - is standard input.
    """
    conversation, definitions = _conversation(text, messages), tool_list(read_json(tools))
    selection = Selector(encoder_dir=encoder_dir).select(conversation, definitions)
    if as_json:
        fields = ("tools", "ranking", "reason", "tokens_offered", "tokens_shown")
        click.echo(json.dumps({name: getattr(selection, name) for name in fields}))
    else:
        click.echo(_table(selection, top))


def _conversation(text: str | None, file: IO[bytes] | None) -> Conversation:
    if file is None:
        if text is None:
            raise InputError("no messages: give the request as TEXT, or --messages FILE")
        return read_conversation(text)
    if text is not None:
        raise InputError("give TEXT or --messages, not both")
    content = read_json(file)
    if isinstance(content, dict):  # A whole request, or one line of a log.
        return read_conversation(content.get("messages"), content.get("system"))
    return read_conversation(content)


def _table(selection: Selection, top: int) -> str:
    if not selection.ranking:
        return "There are no tools to rank."
    shown = set(selection.names)
    # A name is someone else's text, and must not steer the terminal.
    rows = [(repr(name)[1:-1], p, name in shown) for name, p in selection.ranking[:top]]
    width = max(len("Tool"), *(len(name) for name, _, _ in rows))
    lines = [f"Rank  {'Tool':{width}}  Probability  Shown"]
    for place, (name, probability, is_shown) in enumerate(rows, 1):
        mark = "yes" if is_shown else "no"
        lines.append(f"{place:4}  {name:{width}}  {probability:11.1%}  {mark}")
    if rest := selection.ranking[top:]:
        lines.append(
            f"      and {len(rest)} more, {sum(n in shown for n, _ in rest)} of them shown"
        )
    why = f": {_WHY_ALL[selection.reason]}" if selection.reason in _WHY_ALL else ""
    offered, saved = selection.tokens_offered, selection.tokens_offered - selection.tokens_shown
    lines += [
        "",
        f"Showing {len(shown)} of {len(selection.ranking)} tools ({selection.reason}{why}).",
        f"Saves about {saved:,} of {offered:,} tool tokens ({saved / offered:.0%}).",
    ]
    return "\n".join(lines)
