"""Reads a model's answer for the policy: which calls are kept back, and what they ask for."""

import re
from collections.abc import Sequence

from toolmask.carriers.finder import asked_for
from toolmask.carriers.registry import carrier_of, footprint
from toolmask.core.actions import State
from toolmask.core.conversation import Conversation, Message
from toolmask.core.json_data import compact_json
from toolmask.core.messages import Call
from toolmask.core.record import Record
from toolmask.core.selection import Reason
from toolmask.core.shapes import json_object
from toolmask.core.threads import in_thread
from toolmask.core.tool import Names, alias
from toolmask.gateway.arguments import misfit
from toolmask.gateway.delivery import Answer
from toolmask.gateway.guard import CallGuard
from toolmask.gateway.planner import Plan
from toolmask.gateway.timed_selector import TimedSelector

_MOST_SEARCHES = 4
_NAME = re.compile(r"[\w-]+(?:\.[\w-]+)*")


class Searches:
    """Answers the model's searches within one request."""

    def __init__(self, plan: Plan, selector: TimedSelector, record: Record) -> None:
        self._plan, self._selector, self._record = plan, selector, record
        self._answered: set[str] = set()
        """Names and needs for which a search has loaded something."""
        self.searched_for: set[str] = set()
        """The tools that searches have found."""
        self._told: set[tuple[str, str]] = set()
        """The names and arguments of the last answer's refused calls."""
        self._repeats = 0
        """How many answers have asked for nothing but those."""

    def sees_nothing(self, state: State) -> bool:
        """A model may ask twice by chance, and one that has called a loaded tool does see them."""
        loaded = set(state.mask.loaded)
        return self._repeats > 1 and loaded.isdisjoint(self._plan.request.conversation.calls)

    async def refused(self, state: State, answer: Answer, guard: CallGuard) -> list[Call]:
        self._note_misses(state, state.situation.tools.known(call.name for call in answer.calls))
        suspects = [call for call in answer.calls if guard.suspects(call.name)]
        is_checked = not answer.is_cut or guard.dispatcher
        suspects = [call for call in suspects if is_checked or call.name == guard.finder]
        if not suspects:
            return []
        refused = await in_thread(lambda: [call for call in suspects if guard.refuses(call)])
        told, self._told = self._told, {(call.name, call.arguments) for call in refused}
        return [c for c in refused if not ((c.name, c.arguments) in told and guard.yields_to(c))]

    def _note_misses(self, state: State, names: Names) -> None:
        record, plan = self._record, self._plan
        expected = set(carrier_of(plan.state.mask).foreseen(plan.state.mask, state.situation))
        missed = [name for name in names if name not in expected]
        record.loop.missed += [name for name in missed if name not in record.loop.missed]
        if hidden := sum(name not in state.mask.names for name in names):
            record.loop.hidden_calls = (record.loop.hidden_calls or 0) + hidden
        # Only where the policy had no say is a miss rate a fair one.
        is_unmasked = plan.policy.rules.policy.shows_all or state.mask.reason is Reason.CONTROL
        if names and is_unmasked and footprint(state.mask, state.situation).sharing == "client's":
            record.loop.unmasked_calls, record.loop.unmasked_misses = len(names), len(missed)

    async def found(
        self, state: State, refused: Sequence[Call], guard: CallGuard
    ) -> dict[Call, Names]:
        """Gives the tools that each call reached for, best first."""
        found: dict[Call, Names] = {}
        searches, earlier, is_repeat = 0, set(self._answered), False
        for call in refused:
            if call.name == guard.dispatcher and guard.allowed is None:
                found[call] = await self._meant(call, state)
                continue
            if call.name != guard.finder or guard.allowed is not None:
                is_new = call.name not in state.mask.names or not guard.appends
                found[call] = state.situation.tools.known(
                    [call.name] * (is_new and not guard.bars(call.name))
                )
                continue
            self._record.loop.searches = (self._record.loop.searches or 0) + 1
            searches = searches + 1
            named, need = self._request_of(call, state)
            searched = (
                await self._searched(need, state)
                if (need or not named) and searches <= _MOST_SEARCHES
                else ()
            )
            found[call] = tuple(dict.fromkeys((*named, *searched)))
            self.searched_for.update(found[call])
            asked = {*named, *[need] * bool(searched)}.difference(state.mask.front)
            is_repeat |= bool(asked) and asked <= earlier
            self._answered |= asked
        self._repeats += is_repeat
        return found

    async def _meant(self, call: Call, state: State) -> Names:
        """Gives the tools that a dispatcher's call may have been for, if it names any."""
        if not isinstance(name := (json_object(call.arguments) or {}).get("name"), str):
            return ()
        named, need = self._request_of(Call("", "", compact_json({"names": [name]})), state)
        return named or tuple(await self._searched(need, state) if need else ())

    def _request_of(self, search: Call, state: State) -> tuple[Names, str]:
        """Reads a search's names and need. A name that is no tool's is searched for."""
        names, need = asked_for(search)
        tools = state.situation.tools
        if any(name not in tools.by_name for name in names):
            originals = {alias(name): name for name in tools.names}
            names = [name if name in tools.by_name else originals.get(name, name) for name in names]
        names += [word for word in _NAME.findall(need) if word in state.mask.index]
        unknown = (name for name in names if name not in tools.by_name)
        return tools.known(names), " ".join([need, *unknown]).strip()

    async def _searched(self, need: str, state: State) -> Sequence[str]:
        request, shown = self._plan.request, set(state.mask.names)
        search = await self._selector.select(
            Conversation((Message("user", need),)), request.definitions, request.tools
        )
        ranked = dict.fromkeys([*search.called_for, *(name for name, _ in search.ranking)])
        hidden = [name for name in ranked if name not in shown]
        return carrier_of(state.mask).found(self._plan.policy, search, hidden)


def result_text(call: Call, found: Names, guard: CallGuard, is_at_fault: bool) -> str:
    """Gives what the model is told of a call that the client never sees."""
    if call.name == guard.dispatcher:
        return 'Not run. Give the "name" of a loaded tool, and its "arguments" as valid JSON.'
    if guard.bars(call.name):
        return f"Not run. For now you may call only: {', '.join(map(alias, guard.allowed or ()))}."
    if call.name == guard.finder:
        names = ", ".join(map(alias, found))
        return (
            f"Loaded, and ready to call: {names}."
            if found
            else "Nothing found. Give names from this tool's description."
        )
    if not is_at_fault:
        return "Not run, because of the search beside it. Call it again."
    fault = misfit(call.arguments, guard.tools.by_name[call.name].schema)
    return f"Not run: the arguments do not fit its definition, which you now have ({fault}). Retry."
