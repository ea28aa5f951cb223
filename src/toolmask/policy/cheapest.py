"""`cheapest`: appending, the last list, a new one or all tools, whichever should cost least."""

from toolmask.carriers.registry import footprint
from toolmask.core.layout import Layout
from toolmask.core.selection import Reason
from toolmask.core.situation import Mask, Situation
from toolmask.core.tool import Names
from toolmask.policy import preload
from toolmask.policy.account import Account
from toolmask.policy.base import MaskPolicy
from toolmask.policy.rules import Encoding, Loading, Policy

# Chosen on the train splits (docs/benchmarks.md).
_CALLS_AHEAD = 3
_CHANGES_PER_CALL = 0.4
_MOST_UNCOVERED = 0.08
_FEWEST_TOOLS = 4
_BROKEN = (Reason.NO_ARTIFACT, Reason.SELECTOR_FAILED, Reason.SELECTOR_SLOW)
_SETTLED = (Reason.ALL_CHEAPER, Reason.SIGNED_THINKING, Reason.FALLBACK, Reason.SESSION_LOST)
_INTERRUPTED = (*_BROKEN, Reason.SIGNED_THINKING, Reason.FALLBACK, Reason.SESSION_LOST)


class Cheapest(MaskPolicy):
    places_cache_points = True

    def needs_ranking(self, situation: Situation, account: Account) -> bool:
        """A conversation that could be appended to, and is not, keeps all its tools."""
        if situation.past.layout or not self._may_append or self._is_control(situation):
            return True
        previous = situation.past.previous
        if previous and not (
            situation.tools.is_whole(previous.shown) and previous.reason in _SETTLED
        ):
            return True
        if not situation.tools.names or self.opens(situation, account):
            return True
        return not (situation.carriers or situation.past.bound_thinking or situation.will_think)

    @property
    def keeps_layouts(self) -> bool:
        return self._may_append

    def opens(self, situation: Situation, account: Account) -> Layout | None:
        """Appending may begin at the start, and whenever there is no reasoning to protect."""
        if situation.past.bound_thinking or self._is_control(situation):
            return None
        # All tools could repeat one that we have added to a history that the service keeps.
        if situation.past.store_failed and not situation.demands.continues:
            return None
        previous = situation.past.previous
        if previous and situation.is_cached and previous.reason not in _INTERRUPTED:
            return None
        if situation.selection.reason in _BROKEN or account.loses_sessions:
            return None
        if not self._may_append or not (layout := preload.opening(self.rules, situation)):
            return None
        is_wanted = self.rules.loading is Loading.APPEND or preload.pays(layout, situation, account)
        return layout if is_wanted else None

    @property
    def _may_append(self) -> bool:
        rules = self.rules
        return (
            rules.loading is not Loading.REPLACE
            and rules.encoding is Encoding.HARD
            and not rules.has_cap
        )

    def _is_control(self, situation: Situation) -> bool:
        if known := situation.past.previous or situation.past.duplicate:
            return known.reason == Reason.CONTROL
        return situation.draw < self.rules.control and not situation.past.is_lost

    def dictated(self, situation: Situation) -> Mask | None:
        previous = situation.past.previous
        if previous and previous.reason in (Reason.CONTROL, Reason.FALLBACK):
            return Mask(situation.tools.names, Reason(previous.reason))
        return super().dictated(situation)

    def choose(self, situation: Situation, account: Account) -> Mask:
        everything, same = situation.tools.names, situation.past.duplicate
        # The one list that stays the same, and so cached, with no memory.
        may_replace = not (situation.carriers and self._may_append) and not account.loses_sessions
        is_masked = situation.past.previous and not situation.tools.is_whole(
            situation.past.previous.shown
        )
        if (situation.past.store_failed and not is_masked) or (
            situation.past.is_lost and not may_replace
        ):
            return Mask(everything, Reason.SESSION_LOST)
        if self._is_control(situation):
            return Mask(everything, Reason.CONTROL)
        if situation.selection.reason in _BROKEN:
            return Mask(everything, situation.selection.reason)
        if self.rules.loading is Loading.APPEND or (self._may_append and situation.carriers):
            return Mask(everything, Reason.ALL_CHEAPER)
        if situation.will_think and not self.rules.has_cap:  # A miss would void it.
            return Mask(everything, Reason.SIGNED_THINKING)
        is_ours = same and same.policy == Policy.CHEAPEST and same.reason != Reason.APPENDED
        if same and is_ours:
            return Mask(same.shown, Reason(same.reason))
        return _cheapest(situation, account)


def _cheapest(situation: Situation, account: Account) -> Mask:
    tools, selection, previous = situation.tools, situation.selection, situation.past.previous
    if tools.is_whole(selection.names):
        return Mask(tools.names, selection.reason)
    everything = Mask(tools.names, Reason.ALL_CHEAPER)
    is_masked = previous is not None and not tools.is_whole(previous.shown)
    if not is_masked and account.is_behind(situation):
        return everything

    def expected_cost(mask: Mask) -> float:
        tokens = footprint(mask, situation).tokens + situation.prompt.tokens
        warm, cold = situation.profile.billed(tokens, tokens), situation.profile.billed(tokens)
        # An opening is where the baseline's price can be had: conversations then keep it warm.
        if mask is everything and previous is None:
            return account.baseline_price(situation) + _CALLS_AHEAD * warm
        cost = account.price(mask, situation) + _CALLS_AHEAD * warm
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
    """Gives the chance of a miss that the shortlist would have avoided."""
    left_out = set(situation.selection.names).difference(names)
    return (
        sum(p for name, p in situation.selection.ranking if name in left_out) if left_out else 0.0
    )
