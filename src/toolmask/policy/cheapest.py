"""`cheapest`: the last list, a new one or all tools, whichever should cost least from here on."""

from toolmask.core.selection import Reason
from toolmask.core.tool import Names
from toolmask.policy.account import Account
from toolmask.policy.base import MaskPolicy
from toolmask.policy.rules import Policy
from toolmask.policy.situation import Mask, Situation

# Chosen on the train splits (docs/benchmarks.md).
_CALLS_AHEAD = 3
_CHANGES_PER_CALL = 0.4
_MOST_UNCOVERED = 0.08
_FEWEST_TOOLS = 4


class Cheapest(MaskPolicy):
    places_cache_points = True

    def dictated(self, situation: Situation) -> Mask | None:
        if situation.previous and situation.previous.reason == Reason.CONTROL:
            return Mask(situation.tools.names, Reason.CONTROL)
        return super().dictated(situation)

    def choose(self, situation: Situation, account: Account) -> Mask:
        everything, same = situation.tools.names, situation.duplicate
        if (
            situation.store_failed
        ):  # The one list that stays the same, and so cached, with no memory.
            return Mask(everything, Reason.SESSION_LOST)
        # A later release, deployed beside this one, may have reasons that are unknown here.
        if same and same.policy == Policy.CHEAPEST and same.reason in list(Reason):
            return Mask(same.shown, Reason(same.reason))
        if situation.previous is None and situation.draw < self.rules.control:
            return Mask(everything, Reason.CONTROL)
        return _cheapest(situation, account)


def _cheapest(situation: Situation, account: Account) -> Mask:
    tools, selection, previous = situation.tools, situation.selection, situation.previous
    if tools.is_whole(selection.names):
        return Mask(tools.names, selection.reason)
    everything = Mask(tools.names, Reason.ALL_CHEAPER)
    is_masked = previous is not None and not tools.is_whole(previous.shown)
    if not is_masked and account.is_behind(situation):
        return everything

    def expected_cost(mask: Mask) -> float:
        tokens = situation.size(mask.names) + situation.prompt.tokens
        warm, cold = situation.profile.billed(tokens, tokens), situation.profile.billed(tokens)
        # An opening is where the baseline's price can be had: conversations then keep it warm.
        if mask is everything and previous is None:
            return account.baseline_price(situation) + _CALLS_AHEAD * warm
        cost = account.price(mask.names, situation) + _CALLS_AHEAD * warm
        if mask is everything:
            return cost
        changes = _CALLS_AHEAD * _CHANGES_PER_CALL * (cold - warm)
        return cost + changes + _uncovered(mask.names, situation) * cold

    options = [everything]
    if previous and is_masked and _covers(previous.shown, situation):
        options.append(Mask(previous.shown, Reason.KEPT_LIST))
    fresh = tools.in_order(selection.names, situation.best(_FEWEST_TOOLS), situation.required)
    return min([*options, Mask(fresh, Reason.SHORTLIST)], key=expected_cost)


def _covers(names: Names, situation: Situation) -> bool:
    needed = {*situation.required, *situation.selection.called_for}
    return needed.issubset(names) and _uncovered(names, situation) <= _MOST_UNCOVERED


def _uncovered(names: Names, situation: Situation) -> float:
    """The chance of a miss that the shortlist would have avoided."""
    left_out = set(situation.selection.names).difference(names)
    return (
        sum(p for name, p in situation.selection.ranking if name in left_out) if left_out else 0.0
    )
