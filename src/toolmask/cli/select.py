"""`toolmask select`."""

import json
from dataclasses import asdict
from typing import IO, Any

import click

from toolmask.cli.options import SELECTOR_SETTINGS, option, read_json, setting_options
from toolmask.cli.tools_option import GivenTools, tools_option
from toolmask.core.conversation import Conversation
from toolmask.core.errors import InputError
from toolmask.core.printing import printable
from toolmask.core.selection import Reason, Selection
from toolmask.loader import load_selector
from toolmask.protocols.conversations import read_conversation
from toolmask.settings import Settings
from toolmask.stores.choice import kept_vectors

_WHY_ALL = {
    Reason.SMALL_CATALOG: "an untrained selector passes a small catalog whole",
    Reason.UNFAMILIAR_REQUEST: "too few tools stand out",
    Reason.UNREADABLE_TEXT: "the encoder reads English text only",
}


@click.command()
@click.argument("text", required=False)
@tools_option("Definitions in the form of any API, or of MCP.", required=True)
@option("--messages", type=click.File("rb"), help="OpenAI or Converse messages, in place of TEXT.")
@option("--top", type=click.IntRange(min=1), default=10, help="Rows of the table.")
@option("--json", "as_json", is_flag=True, help="Print the shortlist and whole ranking as JSON.")
@option("--explain", is_flag=True, help="Show the signals behind each rank.")
@setting_options(*SELECTOR_SETTINGS)
def select(
    text: str | None,
    tools: GivenTools,
    messages: IO[bytes] | None,
    top: int,
    as_json: bool,
    explain: bool,
    **options: Any,
) -> None:
    """Rank the tools for a request, or for the next step of a conversation.

    Files are JSON; a FILENAME of - is standard input.
    """
    conversation, definitions = _conversation(text, messages), tools.definitions
    selector = load_selector(Settings.among(options), tool_cache=kept_vectors())
    selection = selector.select(conversation, definitions)
    signals = selector.explain(conversation, definitions) if explain else {}
    if as_json:
        fields = ("tools", "ranking", "reason", "tokens_offered", "tokens_shown")
        answer = {name: getattr(selection, name) for name in fields}
        answer |= {"signals": signals} if explain else {}
        click.echo(json.dumps(answer | {"usage": asdict(selection.usage), "note": selector.note}))
        return
    click.echo(_table(selection, top, signals))
    if (usage := selection.usage).input_tokens:
        click.echo(f"Recommender tokens: {usage.input_tokens:,} in, {usage.output_tokens:,} out.")
    if selector.note:
        click.echo(f"Note: {selector.note}.")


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


def _table(selection: Selection, top: int, signals: dict[str, dict[str, float]]) -> str:
    if not selection.ranking:
        return "There are no tools to rank."
    shown = set(selection.names)
    rows = [(printable(name), p, name in shown) for name, p in selection.ranking[:top]]
    width = max(len("Tool"), *(len(name) for name, _, _ in rows))
    lines = [f"Rank  {'Tool':{width}}  Probability  Shown"]
    for place, (name, probability, is_shown) in enumerate(rows, 1):
        mark = "yes" if is_shown else "no"
        lines.append(f"{place:4}  {name:{width}}  {probability:11.1%}  {mark}")
        own = signals.get(selection.ranking[place - 1][0], {})
        strongest = sorted(own.items(), key=lambda pair: -abs(pair[1]))
        if told := [f"{signal} {value:+.1f}" for signal, value in strongest if abs(value) >= 0.1]:
            lines.append(f"        {', '.join(told)}")
    if signals:
        lines.append("      A signal of +0.7 doubles a tool's odds, against the average tool's.")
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
