"""The gateway's function, with the encoder layer and one of its two entry points."""

from typing import Any

from aws_cdk import Duration, Stack
from aws_cdk import aws_lambda as lambda_
from constructs import Construct

from infra.config import Config
from infra.functions import RUNTIME, python_function, role_policy
from infra.waivers import waive
from layers.build import Bundle

_ADAPTER_ACCOUNT = "753240598075"  # AWS publishes Lambda Web Adapter from here.
_ADAPTER_ENVIRONMENT = {
    "AWS_LAMBDA_EXEC_WRAPPER": "/opt/bootstrap",
    "AWS_LWA_ASYNC_INIT": "true",
    "AWS_LWA_INVOKE_MODE": "response_stream",
    "AWS_LWA_PORT": "8080",
    "AWS_LWA_READINESS_CHECK_PATH": "/health",
}
_WARM_UTILISATION = 0.7


class Compute(Construct):
    def __init__(self, scope: Construct, name: str, *, config: Config, bundle: Bundle) -> None:
        super().__init__(scope, name)
        self._config, self._bundle = config, bundle
        on_arm, stack = config.architecture == "arm64", Stack.of(self)
        self._architecture = lambda_.Architecture.ARM_64 if on_arm else lambda_.Architecture.X86_64
        self._layer = lambda_.LayerVersion(
            self,
            "EncoderLayer",
            description="toolmask: onnxruntime, the encoder and the server's packages",
            # The folder is named for its inputs, which saves hashing it at every synth.
            code=lambda_.Code.from_asset(str(bundle.layer), asset_hash=bundle.layer.name),
            compatible_architectures=[self._architecture],
            compatible_runtimes=[RUNTIME],
        )
        # API Gateway waits 29 s for a whole response, and 5 minutes on an idle stream.
        self.timeout = Duration.minutes(5) if config.streaming else Duration.seconds(29)
        self.function = self.bundled_function(
            self,
            description="toolmask gateway",
            handler="run.sh" if config.streaming else "handler.handler",
            memory_size=config.tier.memory_mib,
            reserved_concurrent_executions=config.tier.concurrency,
            timeout=self.timeout,
            tracing=lambda_.Tracing.ACTIVE,
            environment={
                "ORT_DISABLE_TELEMETRY": "1",
                "TOOLMASK_CLOUDWATCH": stack.stack_name,
                "TOOLMASK_MODELS": ",".join(config.models),
                "TOOLMASK_POLICY": config.policy,
                **config.gateway_variables,
                **(_ADAPTER_ENVIRONMENT if config.streaming else {}),
            },
        )
        waive(role_policy(self.function), "IAM5[Resource::*]", "X-Ray has no resources.")
        if config.streaming:
            adapter = (
                f"arn:aws:lambda:{stack.region}:{_ADAPTER_ACCOUNT}:layer:"
                f"LambdaAdapterLayer{'Arm64' if on_arm else 'X86'}:{config.adapter_version}"
            )
            self.function.add_layers(
                lambda_.LayerVersion.from_layer_version_arn(self, "Adapter", adapter)
            )

    def bundled_function(self, scope: Construct, **settings: Any) -> lambda_.Function:
        """A function that can import toolmask."""
        return python_function(
            scope,
            self._config.log_days,
            code=lambda_.Code.from_asset(str(self._bundle.function)),
            architecture=self._architecture,
            layers=[self._layer],
            **settings,
        )

    def target(self) -> lambda_.IFunction:
        """What the API is to call, once the function has all its settings."""
        fewest, most = self._config.tier.warm_instances
        if not fewest:
            return self.function
        alias = self.function.add_alias("live", provisioned_concurrent_executions=fewest)
        if most > fewest and not self._config.emulator:
            scaling = alias.add_auto_scaling(min_capacity=fewest, max_capacity=most)
            scaling.scale_on_utilization(utilization_target=_WARM_UTILISATION)
        return alias
