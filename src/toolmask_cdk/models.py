"""The allowed Bedrock models: a tagged profile of each, and permission to call those alone."""

import re
from collections.abc import Sequence

from aws_cdk import Aws, Stack
from aws_cdk import aws_bedrock as bedrock
from aws_cdk import aws_iam as iam
from constructs import Construct

from toolmask.settings import variables
from toolmask_cdk.waivers import waive
from toolmask_cdk.workload import Workload

_ACTIONS = ["bedrock:InvokeModel", "bedrock:InvokeModelWithResponseStream"]
_PROFILE_PREFIXES = ("apac", "au", "ca", "eu", "global", "in", "jp", "us")


class ModelAccess(Construct):
    def __init__(
        self,
        scope: Construct,
        name: str,
        models: Sequence[str],
        guardrails: Sequence[str],
        tagged_as: str | None,
        form: str,
    ) -> None:
        super().__init__(scope, name)
        self._region, self._tagged_as = Stack.of(self).region, tagged_as
        self._ours = f"arn:aws:bedrock:{self._region}:{Aws.ACCOUNT_ID}"
        # One for each form, or a change of form would take it from a role that still serves.
        self._policy = iam.Policy(self, f"{form}Policy")
        self._aliases: dict[str, str] = {}
        self._allow([f"{self._ours}:project/default"])  # Converse asks for this as well.
        for model in models:
            self._add(model)
        if guardrails:
            applying = iam.PolicyStatement(
                actions=["bedrock:ApplyGuardrail"], resources=[*guardrails]
            )
            self._policy.add_statements(applying)

    def connect(self, gateway: Workload) -> None:
        self._policy.attach_to_role(gateway.role)
        # Or a deploy could send calls to a new profile before the role may use it.
        gateway.needs.append(self._policy)
        if self._aliases:
            pairs = (f"{model}={arn}" for model, arn in self._aliases.items())
            gateway.variables |= variables(aliases=",".join(pairs))

    def _add(self, model: str) -> None:
        prefix, _, base = model.partition(".")
        if prefix not in _PROFILE_PREFIXES:
            source = f"arn:aws:bedrock:{self._region}::foundation-model/{model}"
            self._allow([source, *self._tagged_profile(model, source)])
            return
        source = f"{self._ours}:inference-profile/{model}"
        self._allow(profiles := [source, *self._tagged_profile(model, source)])
        destinations = [f"arn:aws:bedrock:*::foundation-model/{base}"]
        if prefix == "global":
            destinations.append(f"arn:aws:bedrock:::foundation-model/{base}")
        self._allow(destinations, {"StringEquals": {"bedrock:InferenceProfileArn": profiles}})
        waive(
            self._policy,
            f"IAM5[Resource::{destinations[0]}]",
            "AWS chooses a profile's regions; a condition admits calls through it alone.",
        )

    def _tagged_profile(self, model: str, source: str) -> list[str]:
        """Tags on the gateway do not reach model spend; those on this profile do."""
        if not self._tagged_as:
            return []
        kind, name = bedrock.CfnApplicationInferenceProfile, re.sub(r"[^a-z0-9]+", "-", model)
        profile = kind(
            self,
            name,
            inference_profile_name=f"{self._tagged_as}-{name}"[:64].rstrip("-"),
            model_source=kind.InferenceProfileModelSourceProperty(copy_from=source),
        )
        self._aliases[model] = profile.attr_inference_profile_arn
        return [self._aliases[model]]

    def _allow(self, resources: list[str], conditions: dict[str, object] | None = None) -> None:
        self._policy.add_statements(
            iam.PolicyStatement(actions=_ACTIONS, resources=resources, conditions=conditions)
        )
