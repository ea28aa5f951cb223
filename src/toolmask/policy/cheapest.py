"""`cheapest`: the last list, a new one or all tools, whichever should cost least from here on."""

from toolmask.core.profile import ModelProfile
from toolmask.core.selection import Reason
from toolmask.core.tool import Names
from toolmask.policy.account import Account
from toolmask.policy.situation import Mask, Situation

# Chosen on the train splits (docs/benchmarks.md).
_CALLS_AHEAD = 3
_CHANGES_PER_CALL = 0.4
_MOST_UNCOVERED = 0.08
_FEWEST_TOOLS = 4


def cheapest(step: Situation, account: Account, terms: ModelProfile) -> Mask:
    tools, selection, previous = step.tools, step.selection, step.previous
    if tools.is_whole(selection.names):
        return Mask(tools.names, selection.reason)
    everything = Mask(tools.names, Reason.ALL_CHEAPER)
    is_masked = previous is not None and not tools.is_whole(previous.shown)
    if not is_masked and account.is_behind(step, terms):
        return everything

    def expected_cost(mask: Mask) -> float:
        tokens = step.size(mask.names) + step.prompt.tokens
        warm, cold = terms.billed(tokens, tokens), terms.billed(tokens)
        # An opening is where the rival's price can be had: conversations then keep it warm.
        if mask is everything and previous is None:
            return account.rival_price(step, terms) + _CALLS_AHEAD * warm
        cost = account.price(mask.names, step, terms) + _CALLS_AHEAD * warm
        if mask is everything:
            return cost
        changes = _CALLS_AHEAD * _CHANGES_PER_CALL * (cold - warm)
        return cost + changes + _uncovered(mask.names, step) * cold

    options = [everything]
    if previous and is_masked and _covers(previous.shown, step):
        options.append(Mask(previous.shown, Reason.KEPT_LIST))
    fresh = tools.in_order(selection.names, step.best(_FEWEST_TOOLS), step.required)
    return min([*options, Mask(fresh, Reason.SHORTLIST)], key=expected_cost)


def _covers(names: Names, step: Situation) -> bool:
    needed = {*step.required, *step.selection.called_for}
    return needed.issubset(names) and _uncovered(names, step) <= _MOST_UNCOVERED


def _uncovered(names: Names, step: Situation) -> float:
    """The chance of a miss that the shortlist would have avoided."""
    left_out = set(step.selection.names).difference(names)
    return sum(p for name, p in step.selection.ranking if name in left_out) if left_out else 0.0
