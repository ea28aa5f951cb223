"""Enters what a request cost in its account and its record."""

from contextlib import suppress

from toolmask.core.profile import ModelProfile
from toolmask.gateway.exchange import Exchange
from toolmask.policy.account import Account
from toolmask.policy.rules import Policy


def settle(exchange: Exchange, account: Account, terms: ModelProfile) -> None:
    if not exchange.billed:
        return
    for names in exchange.billed:
        account.charge(names, exchange.step, terms)
    rival_price = account.charge_rival(exchange.step, terms)
    if exchange.usage:
        with suppress(AttributeError, TypeError):  # A garbled count must not cost the answer.
            _record_usage(exchange, terms, rival_price)


def _record_usage(exchange: Exchange, terms: ModelProfile, rival_price: float) -> None:
    record, step, wire = exchange.record, exchange.step, exchange.request.wire
    used, last = wire.usage(exchange.usage), wire.usage(exchange.last_usage)
    read, written = used.cache_read_tokens, used.cache_write_tokens
    billed = used.input_tokens + read * (terms.cache_read - 1) + written * (terms.cache_write - 1)
    record.input_tokens, record.output_tokens = used.input_tokens, used.output_tokens
    record.cache_read_tokens, record.cache_write_tokens = read, written
    if (cost := terms.dollars(billed, last.input_tokens, used.output_tokens)) is None:
        return
    record.cost_usd = round(cost, 8)
    if step.tools.names and exchange.rules.policy is not Policy.OBSERVE:
        # Our sizes are estimates, so the rival's are scaled by how far off ours were.
        scale = last.input_tokens / (step.size(exchange.billed[-1]) + step.prompt.tokens)
        rival_tokens = round(scale * (step.tools.tokens + step.prompt.tokens))
        rival = terms.dollars(scale * rival_price, rival_tokens, last.output_tokens) or 0
        record.estimated_saving_usd = round(rival - cost, 8)
