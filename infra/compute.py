"""The gateway's function, with the encoder layer and one of its two entry points."""

from aws_cdk import Duration, Stack
from aws_cdk import aws_lambda as lambda_
from constructs import Construct

from infra.config import Config
from infra.functions import RUNTIME, python_function
from layers.build import Bundle

_ADAPTER_ACCOUNT = "753240598075"  # AWS publishes Lambda Web Adapter from here.
_ADAPTER_ENVIRONMENT = {
    "AWS_LAMBDA_EXEC_WRAPPER": "/opt/bootstrap",
    "AWS_LWA_ASYNC_INIT": "true",
    "AWS_LWA_INVOKE_MODE": "response_stream",
    "AWS_LWA_PORT": "8080",
    "AWS_LWA_READINESS_CHECK_PATH": "/health",
}


class Compute(Construct):
    def __init__(
        self, scope: Construct, name: str, *, config: Config, bundle: Bundle, table_name: str
    ) -> None:
        super().__init__(scope, name)
        on_arm = config.architecture == "arm64"
        architecture = lambda_.Architecture.ARM_64 if on_arm else lambda_.Architecture.X86_64
        layers: list[lambda_.ILayerVersion] = [
            lambda_.LayerVersion(
                self,
                "EncoderLayer",
                description="toolmask: onnxruntime, the encoder and the server's packages",
                # The folder is named for its inputs, which saves hashing it at every synth.
                code=lambda_.Code.from_asset(str(bundle.layer), asset_hash=bundle.layer.name),
                compatible_architectures=[architecture],
                compatible_runtimes=[RUNTIME],
            )
        ]
        environment = {
            "ORT_DISABLE_TELEMETRY": "1",
            "TOOLMASK_MODELS": ",".join(config.models),
            "TOOLMASK_POLICY": config.policy,
            "TOOLMASK_TABLE": table_name,
        }
        if config.streaming:
            adapter = (
                f"arn:aws:lambda:{Stack.of(self).region}:{_ADAPTER_ACCOUNT}:layer:"
                f"LambdaAdapterLayer{'Arm64' if on_arm else 'X86'}:{config.adapter_version}"
            )
            layers.append(lambda_.LayerVersion.from_layer_version_arn(self, "Adapter", adapter))
            environment |= _ADAPTER_ENVIRONMENT
        # API Gateway waits 29 s for a whole response, and 5 minutes on an idle stream.
        self.timeout = Duration.minutes(5) if config.streaming else Duration.seconds(29)
        self.function = python_function(
            self,
            description="toolmask gateway",
            code=lambda_.Code.from_asset(str(bundle.function)),
            handler="run.sh" if config.streaming else "handler.handler",
            architecture=architecture,
            layers=layers,
            memory_size=config.tier.memory_mib,
            timeout=self.timeout,
            environment=environment,
        )
