"""What each piece of the stack's own code runs with, on whichever compute."""

from typing import Any

from aws_cdk import RemovalPolicy
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_logs as logs
from constructs import Construct, IConstruct

from toolmask_cdk.bundle import LAMBDA_PYTHON
from toolmask_cdk.waivers import waive

RUNTIME: lambda_.Runtime = getattr(lambda_.Runtime, f"PYTHON_{LAMBDA_PYTHON.replace('.', '_')}")
# A role for each form, so that the old one serves on while a deploy changes to another.
_ROLES = {"lambda": "Role", "ecs-tasks": "TaskRole", "pods.eks": "PodRole"}
_RETENTION = {7: logs.RetentionDays.ONE_WEEK, 30: logs.RetentionDays.ONE_MONTH}


class Workload:
    """Its role starts with no permission, unlike CDK's default ones."""

    def __init__(self, scope: Construct, log_days: int, service: str = "lambda") -> None:
        self._scope = scope
        self.logs = log_group(scope, "Logs", log_days)
        self.role = service_role(scope, _ROLES[service], service)
        self.variables: dict[str, str] = {}
        self.needs: list[IConstruct] = []
        """What must exist before it starts."""

    @property
    def policy(self) -> IConstruct:
        return policy_of(self.role)

    def allow(self, actions: list[str], resource: str) -> None:
        allow(self.role, actions, resource)

    def function(self, **settings: Any) -> lambda_.Function:
        self.logs.grant_write(self.role)
        function = lambda_.Function(
            self._scope,
            "Function",
            runtime=RUNTIME,
            role=self.role,
            log_group=self.logs,
            environment=self.variables,
            **settings,
        )
        function.node.add_dependency(*self.needs)
        return function


def log_group(scope: Construct, name: str, days: int, **settings: Any) -> logs.LogGroup:
    return logs.LogGroup(
        scope, name, retention=_RETENTION[days], removal_policy=RemovalPolicy.DESTROY, **settings
    )


def service_role(scope: Construct, name: str, service: str) -> iam.Role:
    principal = iam.ServicePrincipal(f"{service}.amazonaws.com")
    is_pod = service == "pods.eks"  # Pod identity tags each session.
    return iam.Role(scope, name, assumed_by=principal.with_session_tags() if is_pod else principal)


def policy_of(role: iam.IRole) -> IConstruct:
    return role.node.find_child("DefaultPolicy")


def allow(role: iam.Role, actions: list[str], resource: str) -> None:
    role.add_to_policy(iam.PolicyStatement(actions=actions, resources=[resource]))


def allow_tracing(role: iam.Role) -> None:
    allow(role, ["xray:PutTraceSegments", "xray:PutTelemetryRecords"], "*")
    waive(policy_of(role), "IAM5[Resource::*]", "X-Ray has no resources.")
