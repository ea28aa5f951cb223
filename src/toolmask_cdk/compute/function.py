"""The gateway as a function, with one of its two entry points."""

from typing import Any

from aws_cdk import aws_apigateway as apigateway
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_lambda as lambda_

from toolmask_cdk.compute.base import Backend, Compute
from toolmask_cdk.workload import allow_tracing

_ADAPTER_ACCOUNT = "753240598075"  # AWS publishes Lambda Web Adapter from here.
_ADAPTER_ENVIRONMENT = {
    "AWS_LAMBDA_EXEC_WRAPPER": "/opt/bootstrap",
    "AWS_LWA_ASYNC_INIT": "true",
    "AWS_LWA_INVOKE_MODE": "response_stream",
    "AWS_LWA_PORT": "8080",
    "AWS_LWA_READINESS_CHECK_PATH": "/health",
}
_WARM_UTILISATION = 0.7
# What Lambda needs of a function's role, to attach it to a VPC.
_NETWORK_ACTIONS = (
    *("CreateNetworkInterface", "DeleteNetworkInterface", "DescribeNetworkInterfaces"),
    *("DescribeSubnets", "AssignPrivateIpAddresses", "UnassignPrivateIpAddresses"),
)


class Function(Compute):
    def launch(self) -> Backend:
        config = self.config
        self.gateway.variables |= _ADAPTER_ENVIRONMENT if config.streaming else {}
        allow_tracing(self.gateway.role)
        function = self.bundled_function(
            self.gateway,
            description="toolmask gateway",
            handler="run.sh" if config.streaming else "handler.handler",
            memory_size=config.tier.memory_mib,
            reserved_concurrent_executions=config.tier.concurrency,
            timeout=self.timeout,
            tracing=lambda_.Tracing.ACTIVE,
            **self._in_vpc(),
        )
        if config.streaming:
            adapter = (
                f"arn:aws:lambda:{self.region}:{_ADAPTER_ACCOUNT}:layer:"
                f"LambdaAdapterLayer{'Arm64' if self.on_arm else 'X86'}:{config.adapter_version}"
            )
            function.add_layers(
                lambda_.LayerVersion.from_layer_version_arn(self, "Adapter", adapter)
            )
        return Backend(
            apigateway.LambdaIntegration(
                self._kept_warm(function),
                allow_test_invoke=False,
                timeout=self.timeout,
                response_transfer_mode=self.transfer_mode,
            ),
            streams=config.streaming,
            function=function,
            connections=function.connections if self.placement else None,
            crashes=function.metric_errors(),
            throttles=function.metric_throttles(),
            duration=function.metric_duration(),
        )

    def _in_vpc(self) -> dict[str, Any]:
        if not self.placement:
            return {}
        group = ec2.SecurityGroup(self, "Group", vpc=self.placement.vpc, allow_all_outbound=False)
        group.add_egress_rule(ec2.Peer.any_ipv4(), ec2.Port.HTTPS, "AWS services")
        self.gateway.allow([f"ec2:{action}" for action in _NETWORK_ACTIONS], "*")
        return {
            "vpc": self.placement.vpc,
            "vpc_subnets": self.placement.subnets,
            "security_groups": [group],
        }

    def _kept_warm(self, function: lambda_.Function) -> lambda_.IFunction:
        fewest, most = self.config.tier.warm_instances
        if not fewest:
            return function
        alias = function.add_alias("live", provisioned_concurrent_executions=fewest)
        if most > fewest and not self.config.emulator:
            scaling = alias.add_auto_scaling(min_capacity=fewest, max_capacity=most)
            scaling.scale_on_utilization(utilization_target=_WARM_UTILISATION)
        return alias
