"""Waivers of cdk-nag rules: one rule, on one resource, with its reason."""

from typing import Any

import aws_cdk as cdk
from aws_cdk import aws_iam as iam
from constructs import IConstruct

from toolmask.core.json_data import compact_json


def waive(resource: IConstruct, rule: str, reason: str) -> None:
    acknowledgment = cdk.Acknowledgment(id=f"AwsSolutions::AwsSolutions-{rule}", reason=reason)
    cdk.Validations.of(resource).acknowledge(acknowledgment)


def waive_folder(policy: IConstruct, arn: str) -> None:
    waive_wildcard(policy, arn, "The objects of one folder, whose names are not known in advance.")


def waive_wildcard(policy: IConstruct, arn: str, reason: str) -> None:
    waive(policy, f"IAM5[Resource::{_as_nag_spells(cdk.Stack.of(policy).resolve(arn))}]", reason)


def waive_managed_policies(scope: IConstruct, reason: str) -> None:
    for role in scope.node.find_all():
        if isinstance(role, iam.CfnRole):
            for arn in cdk.Stack.of(role).resolve(role.managed_policy_arns):
                waive(role, f"IAM4[Policy::{_as_nag_spells(arn)}]", reason)


def _as_nag_spells(value: Any) -> str:
    match value:
        case {"Fn::Join": [separator, parts]}:
            return str(separator).join(map(_as_nag_spells, parts))
        case {"Fn::GetAtt": parts}:
            return f"<{'.'.join(parts)}>"
        case {"Fn::Sub": text}:
            return str(text).replace("${", "<").replace("}", ">")
        case {"Ref": name}:
            return f"<{name}>"
    return value if isinstance(value, str) else compact_json(value)
