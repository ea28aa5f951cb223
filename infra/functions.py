"""What every function of the stack has in common."""

from typing import Any

from aws_cdk import RemovalPolicy
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_logs as logs
from constructs import Construct, IConstruct

from layers.build import LAMBDA_PYTHON

RUNTIME: lambda_.Runtime = getattr(lambda_.Runtime, f"PYTHON_{LAMBDA_PYTHON.replace('.', '_')}")
_RETENTION = {7: logs.RetentionDays.ONE_WEEK, 30: logs.RetentionDays.ONE_MONTH}


def python_function(scope: Construct, log_days: int, **settings: Any) -> lambda_.Function:
    """Its role may write to its own log group and nothing else, unlike CDK's default one."""
    log_group = logs.LogGroup(
        scope, "Logs", retention=_RETENTION[log_days], removal_policy=RemovalPolicy.DESTROY
    )
    role = iam.Role(scope, "Role", assumed_by=iam.ServicePrincipal("lambda.amazonaws.com"))
    log_group.grant_write(role)
    return lambda_.Function(
        scope, "Function", runtime=RUNTIME, role=role, log_group=log_group, **settings
    )


def allow(function: lambda_.Function, actions: list[str], resource: str) -> None:
    function.add_to_role_policy(iam.PolicyStatement(actions=actions, resources=[resource]))


def role_policy(function: lambda_.Function) -> IConstruct:
    assert function.role is not None
    return function.role.node.find_child("DefaultPolicy")
