"""Loading tools by appending: whether it pays, and which to load before the model asks."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from itertools import accumulate

from toolmask.carriers.appending import ADDITION_TOKENS, masked
from toolmask.carriers.finder import FINDER, SEARCH_TOKENS, unused_name
from toolmask.carriers.registry import CARRIERS, footprint
from toolmask.core.layout import Layout, Round
from toolmask.core.model import CacheDepth
from toolmask.core.selection import Reason
from toolmask.core.situation import Mask, Situation, Weighing
from toolmask.core.tool import Names, server_of
from toolmask.policy.account import Account
from toolmask.policy.rules import Rules
from toolmask.selection.loop_tools import is_loop_tool

_MOST_AHEAD = 12
_INDEX_CHARS, _MOST_SERVERS = 24_000, 200
# Chosen on the train splits (docs/benchmarks.md).
_FIRST_LOADS, _LATER_LOADS, _MISSES_PER_CALL = 4, 1.5, 0.25
_TO_START, _TO_STOP = 1.15, 0.8
_FEWEST_CALLS_AHEAD = 3
_SPARE = 0.45
"""The most of a call's saving that is spent on saving the wait."""
_CHANCES_AHEAD = 4
"""A tool that is loaded stays, so it may save a miss at later steps too."""
_CHANCES_AS_TEXT = 1
"""Definitions are then part of a message, where each wrong one is noise beside the request."""
_SERVER = re.compile(r"(mcp__)?.+?(__|[_.-])")


def opening(rules: Rules, situation: Situation) -> Layout | None:
    """Gives the layout with which every conversation over this catalog begins, to share a cache."""
    tools = situation.tools
    if not situation.carriers or (situation.demands.chosen and situation.demands.is_closed):
        return None
    able = (CARRIERS[name] for name in situation.carriers)
    if not (carrier := next((each for each in able if each.can_begin(situation)), None)):
        return None
    front, index = front_and_index(tools.names, (*rules.pinned(tools), *situation.selection.usual))
    layout = carrier.begun(Layout("", unused_name(FINDER, tools), index, front), situation)
    return None if tools.is_whole(layout.front) else layout


@lru_cache(maxsize=32)
def front_and_index(names: Names, pinned: Names) -> tuple[Names, str]:
    has_servers = any(name.startswith("mcp__") for name in names)
    # An agent may never use an MCP server's loop tool, and front tools are paid for at every call.
    kept = {FINDER, *pinned, *(n for n in names if is_loop_tool(n) and not server_of(n))}
    kept |= {name for name in names if has_servers and not name.startswith("mcp__")}
    hidden = [name for name in names if name not in kept]
    count = sum(used <= _INDEX_CHARS for used in accumulate(len(name) + 2 for name in hidden))
    servers = Counter(
        found[0][:64] if (found := _SERVER.match(name)) else "" for name in hidden[count:]
    )
    rest = [f"{number} more as {start}*" for start, number in servers.most_common(_MOST_SERVERS)]
    return tuple(name for name in names if name in kept), ", ".join([*hidden[:count], *rest])


def pays(layout: Layout, situation: Situation, account: Account) -> bool:
    """Tells whether a model call costs less than with all tools. The wait is left out."""
    weighed = weighing(layout, situation, account)
    # A change of mind costs a prefix of its own, so it needs a clear reason.
    margin = _TO_STOP if account.is_appending else _TO_START
    return weighed.saves > margin * weighed.costs and not weighed.behind


def weighing(layout: Layout, situation: Situation, account: Account) -> Weighing:
    tools, calls = situation.tools, account.calls_per_conversation
    mask = masked(layout, tools)
    loads = (_FIRST_LOADS + (calls - 1) * _LATER_LOADS) / calls
    hidden = tools.tokens - tools.size(mask.names)
    size = hidden / (len(tools.names) - len(mask.names)) + ADDITION_TOKENS
    cost = loads * size * carrying_price(situation, (calls - 1) / 2)
    cost += _MISSES_PER_CALL * _miss_price(mask, situation, account)
    if situation.is_cached:  # With all tools before it, so the history must be written again.
        written = situation.prompt.history_before + footprint(mask, situation).leading
        price = situation.profile.cache_write - situation.profile.cache_read
        cost += written * price / calls_ahead(situation)
    return account.weighing(_saving(mask, situation, account), cost, situation)


def _saving(mask: Mask, situation: Situation, account: Account) -> float:
    """Estimates what the hidden tools save at each model call."""
    profile, is_cold = situation.profile, account.baseline_depth(situation) is CacheDepth.NONE
    writing = is_cold * (profile.cache_write - profile.cache_read) / account.calls_per_conversation
    return (situation.tools.tokens - footprint(mask, situation).tokens) * (
        profile.cache_read + writing
    )


def first(
    rules: Rules, layout: Layout, situation: Situation, account: Account, loads_all: bool
) -> Mask:
    tools, mask = situation.tools, masked(layout, situation.tools)
    if not CARRIERS[layout.carrier].can_load_ahead(situation):
        return loading(layout, situation, ())
    shown = set(mask.names)
    if loads_all or _is_all_cheaper(layout, mask, situation, account):
        wanted: Iterable[str] = tools.names
    elif situation.past.loaded_before is not None:
        wanted = [*situation.required, *situation.past.loaded_before]
    else:
        ahead = [*_unlisted(layout, situation), *_likely(rules, mask, situation, account)]
        wanted = [
            *situation.required,
            *situation.wanted,
            *[n for n in ahead if n not in shown][:_MOST_AHEAD],
        ]
    return loading(layout, situation, wanted)


def loading(layout: Layout, situation: Situation, wanted: Iterable[str]) -> Mask:
    """Gives the mask of a request's first call, with these tools loaded ahead if they can be."""
    carrier, tools = CARRIERS[layout.carrier], situation.tools
    new = set(wanted).difference(masked(layout, tools).names)
    ahead = tools.in_order(new) if carrier.can_load_ahead(situation) else ()
    return masked(layout, tools, Round(ahead, only=carrier.only(layout, situation)))


def _likely(rules: Rules, mask: Mask, situation: Situation, account: Account) -> list[str]:
    """Picks the tools whose chance, times the price of a miss, is over the price of carrying them.

    The wait counts in that price only as far as hiding the other tools pays for it.
    """
    selection, tools = situation.selection, situation.tools.by_name
    if is_guess(situation):
        return []
    miss, shown = _miss_price(mask, situation, account), set(mask.names)
    carrying = carrying_price(situation, calls_ahead(situation))
    # Later calls pay for what the first one loads, if there are any.
    share = min((account.calls_per_conversation - 1) / (_FEWEST_CALLS_AHEAD - 1), 1)
    spare = (
        _SPARE
        * _saving(mask, situation, account)
        * share
        * (account.spent <= account.baseline_spent)
    )
    chances = _CHANCES_AS_TEXT if mask.layout and mask.layout.dispatcher else _CHANCES_AHEAD
    worth = chances * (miss + rules.wait_tokens)
    least_price = carrying * situation.tools.smallest
    likely = []
    for name, chance in selection.ranking:
        if chance * worth <= least_price:
            break
        price = carrying * tools[name].tokens
        if name in shown or chance * worth <= price:
            continue
        spare -= max(price - chance * miss, 0)
        likely += [name] if spare >= 0 or chance * miss > price else []
    return likely


def is_guess(situation: Situation) -> bool:
    """Tells whether the ranking says nothing of what the model will need."""
    selection = situation.selection
    is_unread = selection.reason is Reason.UNREADABLE_TEXT and not selection.learned_from
    return is_unread or selection.ranking[0][1] <= selection.ranking[-1][1]


def _unlisted(layout: Layout, situation: Situation) -> list[str]:
    """Gives the tools that joined the catalog later, which the model could not know of."""
    previous = situation.past.previous
    if (
        not (situation.past.layout and previous)
        or previous.setting == situation.tools.digest
        or "*" in layout.index
    ):
        return []
    listed = set(layout.index.split(", "))
    return [name for name, _ in situation.selection.ranking if name not in listed]


def _is_all_cheaper(layout: Layout, mask: Mask, situation: Situation, account: Account) -> bool:
    """In a long conversation each miss reads so much that carrying every tool costs less."""
    ahead, rest = calls_ahead(situation), situation.tools.tokens - situation.tools.size(mask.names)
    searches = sum(len(insertion.rounds) - 1 for insertion in layout.past)
    misses = (searches + 4 * _MISSES_PER_CALL) / (situation.past.answers + 4)
    return misses * _miss_price(mask, situation, account) * ahead > rest * carrying_price(
        situation, ahead
    )


def calls_ahead(situation: Situation) -> float:
    """The longer that a conversation has gone on, the longer it is likely to."""
    return max(_FEWEST_CALLS_AHEAD, situation.past.answers / 2)


def carrying_price(situation: Situation, calls: float) -> float:
    """Gives the price of each token of a tool that is loaded for so many calls."""
    return situation.profile.cache_write + calls * situation.profile.cache_read


def _miss_price(mask: Mask, situation: Situation, account: Account) -> float:
    profile, prompt = situation.profile, situation.prompt
    uncached = prompt.history if account.cache_depth(situation) < CacheDepth.MESSAGES else 0
    read = profile.cache_read * (footprint(mask, situation).tokens + prompt.tokens - uncached)
    return read + uncached + SEARCH_TOKENS * (profile.output_factor + profile.cache_write)
