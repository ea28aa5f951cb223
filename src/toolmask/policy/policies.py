"""The policy that an operator's rules name."""

from dataclasses import replace

from toolmask.policy.base import Cache, EveryStep, MaskPolicy, Observe
from toolmask.policy.cheapest import Cheapest
from toolmask.policy.edge import Edge
from toolmask.policy.rules import Policy, Rules


def policy_for(rules: Rules, policy: Policy | None = None) -> MaskPolicy:
    """`policy` takes the place of the rules' own."""
    rules = replace(rules, policy=policy) if policy and policy is not rules.policy else rules
    if rules.policy is Policy.EVERY_STEP:
        return Edge(rules) if rules.edge else EveryStep(rules)
    if rules.policy is Policy.CHEAPEST:
        return Cheapest(rules)
    return Cache(rules) if rules.policy is Policy.CACHE else Observe(rules)
