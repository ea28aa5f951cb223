"""Permission to call the allowed Bedrock models, and no others."""

from collections.abc import Sequence

from aws_cdk import Aws, Stack
from aws_cdk import aws_iam as iam
from constructs import Construct

from infra.waivers import waive

_ACTIONS = ["bedrock:InvokeModel", "bedrock:InvokeModelWithResponseStream"]
_PROFILE_PREFIXES = ("apac", "au", "ca", "eu", "global", "in", "jp", "us")


class ModelAccess(Construct):
    def __init__(self, scope: Construct, name: str, *, models: Sequence[str]) -> None:
        super().__init__(scope, name)
        region = Stack.of(self).region
        ours = f"arn:aws:bedrock:{region}:{Aws.ACCOUNT_ID}"
        self.policy = iam.Policy(self, "Policy")
        self._allow([f"{ours}:project/default"])  # Converse asks for this as well as the model.
        for model in models:
            prefix, _, base = model.partition(".")
            if prefix not in _PROFILE_PREFIXES:
                self._allow([f"arn:aws:bedrock:{region}::foundation-model/{model}"])
                continue
            profile = f"{ours}:inference-profile/{model}"
            self._allow([profile])
            destinations = [f"arn:aws:bedrock:*::foundation-model/{base}"]
            if prefix == "global":
                destinations.append(f"arn:aws:bedrock:::foundation-model/{base}")
            self._allow(destinations, {"StringEquals": {"bedrock:InferenceProfileArn": profile}})
            waive(
                self.policy,
                f"IAM5[Resource::{destinations[0]}]",
                "AWS chooses a profile's regions; a condition admits calls through it alone.",
            )

    def _allow(self, resources: list[str], conditions: dict[str, object] | None = None) -> None:
        self.policy.add_statements(
            iam.PolicyStatement(actions=_ACTIONS, resources=resources, conditions=conditions)
        )
