"""Waivers of cdk-nag rules: one rule, on one resource, with its reason."""

import aws_cdk as cdk
from constructs import IConstruct


def waive(resource: IConstruct, rule: str, reason: str) -> None:
    acknowledgment = cdk.Acknowledgment(id=f"AwsSolutions::AwsSolutions-{rule}", reason=reason)
    cdk.Validations.of(resource).acknowledge(acknowledgment)
