"""Gathers spans into traces, and reads each trace's conversations."""

from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from dataclasses import replace

from toolmask.core.conversation import Conversation
from toolmask.core.errors import InputError
from toolmask.core.json_data import Json
from toolmask.logs.parsed import Parsed, exchange, first
from toolmask.logs.spans import Span, model_call
from toolmask.protocols.dialects import decoded, run_messages

_HELD_CHARS = 40 * 2**20
_MOST_ANCESTORS = 50

Found = tuple[str, Parsed | InputError]
"""What was found comes with its file and line."""
_Trace = dict[str, Span]


class Traces:
    """A trace's spans come in any order, so it is read only when room is needed, or at the end."""

    def __init__(self) -> None:
        self._open = OrderedDict[str, tuple[_Trace, int]]()
        self._size = 0
        self._had_messages: set[int] = set()

    def add(self, span: Span) -> Iterator[Found]:
        spans, size = self._open.pop(span.trace, ({}, 0))
        if span.id in spans:
            spans[span.id].join(span)
        else:
            spans[span.id] = span
        self._open[span.trace], self._size = (spans, size + (own := span.size)), self._size + own
        while self._size > _HELD_CHARS:
            yield from self._oldest()

    def finish(self) -> Iterator[Found]:
        while self._open:
            yield from self._oldest()

    def _oldest(self) -> Iterator[Found]:
        name, (spans, size) = self._open.popitem(last=False)
        self._size -= size
        calls, is_continued = [*_read(spans, ("model", ""))], hash(name) in self._had_messages
        if calls:
            self._had_messages.add(hash(name))
            yield from _without_summaries(calls)
        elif not is_continued:
            yield from _from_runs(spans)


def _read(spans: _Trace, kinds: tuple[str, ...]) -> Iterator[tuple[Span, Parsed | InputError]]:
    for span in sorted(spans.values(), key=lambda span: span.at):
        if span.kind in kinds:
            agent = next((s for s in _ancestors(span, spans) if s.kind == "agent"), None)
            try:
                if parsed := model_call(span, agent.attributes if agent else {}):
                    yield span, parsed
            except InputError as error:
                yield span, error


def _ancestors(span: Span, spans: _Trace) -> Iterator[Span]:
    for _ in range(_MOST_ANCESTORS):
        if span.parent not in spans:
            return
        yield (span := spans[span.parent])


def _without_summaries(calls: list[tuple[Span, Parsed | InputError]]) -> Iterator[Found]:
    """An agent's log record has its request and its last answer, and passes for a model call."""
    lengths = defaultdict[str, int](int)
    for _, parsed in calls:
        if isinstance(parsed, Parsed):
            messages = parsed.logged.conversation.messages
            lengths[messages[-1].text] = max(lengths[messages[-1].text], len(messages))
    for span, parsed in calls:
        if isinstance(parsed, Parsed) and not span.kind:
            messages = parsed.logged.conversation.messages
            if not messages[-1].calls and len(messages) < lengths[messages[-1].text]:
                continue
        yield span.source, parsed


def _from_runs(spans: _Trace) -> Iterator[Found]:
    """Builds a conversation from agents' or tools' runs, where no model call has its messages."""
    runs = defaultdict[str, list[Span]](list)
    for span in sorted(spans.values(), key=lambda span: span.at):
        if span.kind == "tool" and first(span.attributes, "gen_ai.tool.name", "tool.name"):
            agent = next((s for s in _ancestors(span, spans) if s.kind == "agent"), None)
            runs[agent.id if agent else ""].append(span)
    for span, parsed in _read(spans, ("agent",)):
        if isinstance(parsed, InputError) or parsed.logged.conversation.calls or not runs[span.id]:
            runs.pop(span.id, None)
            yield span.source, parsed
    for own in filter(None, runs.values()):
        try:
            yield own[0].source, _conversation(own, spans)
        except InputError as error:
            yield own[0].source, error


def _conversation(runs: list[Span], spans: _Trace) -> Parsed:
    above = [*_ancestors(runs[0], spans)]
    messages: list[Json] = [
        {"role": "user", "content": next(filter(None, map(_request, above)), "")}
    ]
    for own in (run.attributes for run in runs):
        messages += run_messages(
            str(first(own, "gen_ai.tool.name", "tool.name")),
            str(first(own, "gen_ai.tool.call.id", "tool.id") or ""),
            first(own, "gen_ai.tool.call.arguments", "input.value"),
            first(own, "gen_ai.tool.call.result", "output.value"),
        )
    models = (
        first(span.attributes, "gen_ai.request.model", "llm.model_name") for span in spans.values()
    )
    tools = (decoded(span.attributes.get("gen_ai.tool.definitions")) for span in spans.values())
    request = {"messages": messages, "tools": next((t for t in tools if isinstance(t, list)), [])}
    parsed, times = exchange(request, None, model=next(filter(None, models), None)), iter(runs)
    timed = (
        replace(m, at=next(times).at) if m.calls else m for m in parsed.logged.conversation.messages
    )
    return parsed.but(conversation=Conversation(tuple(timed)))


def _request(span: Span) -> str:
    """Gives what an agent was asked, or what the tool that started it was given."""
    if span.kind == "agent":
        try:
            if parsed := model_call(span, {}):
                return parsed.logged.conversation.request
        except InputError:
            return ""
    given = decoded(span.attributes.get("input.value", ""))
    return str(
        (first(given, "prompt", "query", "input") or "") if isinstance(given, dict) else given
    )
