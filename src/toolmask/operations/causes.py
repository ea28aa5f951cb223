"""Why Bedrock refuses a model, by its own words, and the cure for each."""

_PROFILES = "Use an id from `aws bedrock list-inference-profiles`."
_SUBSCRIBE = "Have an administrator call the model once, to subscribe the account."
_CURES = {
    "not available for this account": (
        "AWS has not opened this model to the account, as is common with new accounts. "
        "Ask AWS Support for it, and use an older model meanwhile."
    ),
    "invalid_payment_instrument": (
        "The Marketplace cannot bill the account. Add a valid payment method, then wait a while."
    ),
    "operation not allowed": (
        "The account is not yet cleared for Bedrock. Ask AWS Support to verify it."
    ),
    "use case": "Submit Anthropic's use-case form in the Bedrock console.",
    "aws-marketplace": _SUBSCRIBE,
    "marketplace subscription": _SUBSCRIBE,
    "have access to the model": (
        "The account's subscription to the model is missing or has failed. "
        "Have an administrator call it once, and check the payment method."
    ),
    "applyguardrail": "Add the guardrail's ARN to `-c guardrails=` and deploy again.",
    "project/default": "The role may use project/default, so look for an SCP that denies it.",
    "not authorized": "Look for a policy or SCP that denies the model or its profile's regions.",
    "end of its life": "AWS has retired this model. Use a newer one.",
    "model identifier": _PROFILES,
    "inference profile": _PROFILES,
    "tokens per day": "The account's daily quota is spent or 0. Ask for more in Service Quotas.",
}


def cure_for(error: str) -> str | None:
    return next((cure for words, cure in _CURES.items() if words in error.lower()), None)
