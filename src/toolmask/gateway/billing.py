"""Enters what a request cost in its account and its record."""

from collections.abc import Sequence
from contextlib import suppress

from toolmask.core.model import Usage
from toolmask.core.record import Record
from toolmask.gateway.calling import Attempt
from toolmask.gateway.planning import Plan
from toolmask.policy.rules import Policy


def settle(plan: Plan, attempts: Sequence[Attempt], record: Record) -> None:
    if not attempts:
        return
    situation, profile = plan.state.situation, plan.call.profile
    prices = [plan.account.charge(attempt.state.mask.names, situation) for attempt in attempts]
    baseline_price = plan.account.charge_baseline(situation)
    if any(attempt.usage for attempt in attempts):
        with suppress(AttributeError, TypeError):  # A garbled count must not cost the answer.
            _record_usage(plan, [a for a in attempts if a.usage], baseline_price, record)
    # The service reports nothing for a call that was cut, but its prompt is billed all the same.
    cut = sum(price for price, attempt in zip(prices, attempts, strict=True) if attempt.is_cut)
    if cut and (cost := profile.dollars(cut, situation.prompt.tokens)) is not None:
        record.cost_usd, record.cost_estimated = round((record.cost_usd or 0) + cost, 8), True


def _record_usage(
    plan: Plan, attempts: Sequence[Attempt], baseline_price: float, record: Record
) -> None:
    situation, profile = plan.state.situation, plan.call.profile
    usages = [plan.call.protocol.usage(attempt.usage) for attempt in attempts]
    used, last = sum(usages, Usage()), usages[-1]
    read, written = used.cache_read_tokens, used.cache_write_tokens
    billed = (
        used.input_tokens + read * (profile.cache_read - 1) + written * (profile.cache_write - 1)
    )
    record.input_tokens, record.output_tokens = used.input_tokens, used.output_tokens
    record.cache_read_tokens, record.cache_write_tokens = read, written
    if (cost := profile.dollars(billed, last.input_tokens, used.output_tokens)) is None:
        return
    record.cost_usd = round(cost, 8)
    if situation.tools.names and record.policy is not Policy.OBSERVE:
        # Our sizes are estimates, so the baseline's are scaled by how far off ours were.
        sent = situation.size(attempts[-1].state.mask.names) + situation.prompt.tokens
        scale = last.input_tokens / sent
        tokens = round(scale * (situation.tools.tokens + situation.prompt.tokens))
        baseline = profile.dollars(scale * baseline_price, tokens, last.output_tokens) or 0
        record.estimated_saving_usd = round(baseline - cost, 8)
