"""Enters what a request cost in its account and its record."""

from collections.abc import Sequence

from toolmask.carriers.registry import footprint
from toolmask.core.model import Usage
from toolmask.core.profile import ModelProfile
from toolmask.core.record import Record
from toolmask.gateway.model_loop import Attempt
from toolmask.gateway.planner import Plan


def settle(plan: Plan, attempts: Sequence[Attempt], record: Record) -> Usage | None:
    """Gives the usage that the service reported for the first call."""
    if not attempts:
        return None
    situation, account, first = plan.state.situation, plan.account, attempts[0].state.mask
    reported = [(attempt, used) for attempt in attempts if (used := _usage(plan, attempt))]
    added, previous = footprint(first, situation), situation.past.previous
    # All tools, sent as they would have been anyway, are the baseline itself.
    is_usual = added.follows_previous if previous else not account.is_cooled(situation)
    is_baseline, is_common = added.sharing == "client's" and is_usual, added.sharing == "common"
    was_read = bool(reported) and (
        reported[0][1].cache_read_tokens > (added.leading + situation.prompt.system) / 4
    )
    # A missing count is not a zero.
    counts_cache = bool(reported) and reported[0][0].counts_cache
    if counts_cache:
        account.note_cache(first, situation, was_read)
    spent_before = account.spent
    prices = [account.charge(attempt.state.mask, situation) for attempt in attempts]
    baseline, profile = account.charge_baseline(situation), plan.call.profile
    if reported:
        used, (final, last) = sum((used for _, used in reported), Usage()), reported[-1]
        # Our sizes are estimates, so the baseline's are scaled by how far off ours were.
        estimated = footprint(final.state.mask, situation).tokens + situation.prompt.tokens
        scale = last.input_tokens / (estimated or 1) or 1
        if is_common and counts_cache and (added.follows_previous or was_read):
            searching = (used.output_tokens - last.output_tokens) * profile.output_factor
            account.spent += (_billed(used, profile) + searching) / scale - sum(prices)
        whole = round(scale * (situation.tools.tokens + situation.prompt.tokens))
        otherwise = (
            profile.dollars(_billed(last, profile), last.input_tokens, last.output_tokens)
            if is_baseline
            else profile.dollars(scale * baseline, whole, last.output_tokens)
        )
        _enter(plan, used, last, otherwise or 0, record)
    has_fallen_back = bool(attempts[-1].state.faults)
    if has_fallen_back or (is_common and situation.past.is_lost):
        account.forgive(account.spent - spent_before - baseline, situation, has_fallen_back)
    # The service reports nothing for a call that was cut, but its prompt is billed all the same.
    cut = sum(price for price, attempt in zip(prices, attempts, strict=True) if attempt.is_cut)
    if cut and (cost := profile.dollars(cut, situation.prompt.tokens)) is not None:
        record.bill.cost_usd = round((record.bill.cost_usd or 0) + cost, 8)
        record.bill.cost_estimated = True
    return reported[0][1] if reported else None


def _enter(plan: Plan, used: Usage, last: Usage, baseline_dollars: float, record: Record) -> None:
    """`used` is the usage of all the calls, and `last` that of the last."""
    profile = plan.call.profile
    record.bill.input_tokens, record.bill.output_tokens = used.input_tokens, used.output_tokens
    record.bill.cache_read_tokens = used.cache_read_tokens
    record.bill.cache_write_tokens = used.cache_write_tokens
    cost = profile.dollars(_billed(used, profile), last.input_tokens, used.output_tokens)
    if cost is None:
        return
    record.bill.cost_usd = round(cost, 8)
    if plan.state.situation.tools.names and not plan.policy.rules.policy.shows_all:
        record.bill.estimated_saving_usd = round(baseline_dollars - cost, 8)


def _usage(plan: Plan, attempt: Attempt) -> Usage | None:
    try:
        return plan.call.protocol.codec.usage(attempt.usage) + Usage() if attempt.usage else None
    except (AttributeError, TypeError):  # A garbled count must not cost the answer.
        return None


def _billed(used: Usage, profile: ModelProfile) -> float:
    """Gives the cost of a prompt in plain input tokens."""
    read, written = used.cache_read_tokens, used.cache_write_tokens
    return used.input_tokens + read * (profile.cache_read - 1) + written * (profile.cache_write - 1)
