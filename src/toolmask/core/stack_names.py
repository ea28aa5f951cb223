"""What the CDK app and the commands must agree on. The `cdk` extra has no AWS SDK."""

COST_TAG = "toolmask-stack"
# Each keeps prompts within the region's own country.
DEFAULT_MODELS = {
    **dict.fromkeys(("us-east-1", "us-east-2", "us-west-2"), "us.anthropic.claude-haiku-5-5"),
    "ap-northeast-1": "jp.anthropic.claude-haiku-5-5",
}


def stack_name(stage: str) -> str:
    return f"toolmask-{stage}"


def parameter_name(stage: str) -> str:
    """Names the parameter in which a gateway in someone else's stack keeps its outputs."""
    return f"/toolmask/{stage}"
