"""Enters what a request cost in its account and its record."""

from collections.abc import Sequence

from toolmask.core.model import Usage
from toolmask.core.profile import ModelProfile
from toolmask.core.record import Record
from toolmask.gateway.calling import Attempt
from toolmask.gateway.planning import Plan


def settle(plan: Plan, attempts: Sequence[Attempt], record: Record) -> int:
    """Gives the input tokens that the service reported for the first call, or 0."""
    if not attempts:
        return 0
    situation, profile, account = plan.state.situation, plan.call.profile, plan.account
    reported = [(attempt, used) for attempt in attempts if (used := _usage(plan, attempt))]
    first = attempts[0].state.mask
    # All tools, sent as they would have been anyway, are the baseline itself.
    is_baseline = situation.tools.is_whole(first.names) and not (first.layout or situation.layout)
    is_baseline &= (
        situation.previous.shown == first.names
        if situation.previous
        else not account.is_cooled(situation)
    )
    shared = situation.shared_size(first) + situation.prompt.system
    was_read = bool(reported) and reported[0][1].cache_read_tokens > shared / 4
    if reported:
        account.note_cache(first, situation, was_read)
    prices = [account.charge(attempt.state.mask, situation) for attempt in attempts]
    baseline = account.charge_baseline(situation)
    if reported:
        used, (final, last) = sum((used for _, used in reported), Usage()), reported[-1]
        record.input_tokens, record.output_tokens = used.input_tokens, used.output_tokens
        record.cache_read_tokens, record.cache_write_tokens = (
            used.cache_read_tokens,
            used.cache_write_tokens,
        )
        # Our sizes are estimates, so the baseline's are scaled by how far off ours were.
        scale = (
            last.input_tokens / (situation.size(final.state.mask) + situation.prompt.tokens or 1)
            or 1
        )
        if first.layout and (situation.layout or was_read):
            searching = (used.output_tokens - last.output_tokens) * profile.output_factor
            account.spent += (_billed(used, profile) + searching) / scale - sum(prices)
        if (
            cost := profile.dollars(_billed(used, profile), last.input_tokens, used.output_tokens)
        ) is not None:
            record.cost_usd = round(cost, 8)
        if cost is not None and situation.tools.names and not plan.policy.rules.policy.shows_all:
            tokens = (
                last.input_tokens
                if is_baseline
                else round(scale * (situation.tools.tokens + situation.prompt.tokens))
            )
            billed = _billed(last, profile) if is_baseline else scale * baseline
            record.estimated_saving_usd = round(
                (profile.dollars(billed, tokens, last.output_tokens) or 0) - cost, 8
            )
    # The service reports nothing for a call that was cut, but its prompt is billed all the same.
    cut = sum(price for price, attempt in zip(prices, attempts, strict=True) if attempt.is_cut)
    if cut and (cost := profile.dollars(cut, situation.prompt.tokens)) is not None:
        record.cost_usd, record.cost_estimated = round((record.cost_usd or 0) + cost, 8), True
    return reported[0][1].input_tokens if reported else 0


def _usage(plan: Plan, attempt: Attempt) -> Usage | None:
    try:
        return plan.call.protocol.usage(attempt.usage) + Usage() if attempt.usage else None
    except (AttributeError, TypeError):  # A garbled count must not cost the answer.
        return None


def _billed(used: Usage, profile: ModelProfile) -> float:
    """In plain input tokens."""
    read, written = used.cache_read_tokens, used.cache_write_tokens
    return used.input_tokens + read * (profile.cache_read - 1) + written * (profile.cache_write - 1)
