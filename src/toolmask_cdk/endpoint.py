"""A quantised model on a SageMaker endpoint, in place of Bedrock."""

from collections.abc import Sequence

from aws_cdk import Aws
from aws_cdk import aws_ecr as ecr
from aws_cdk import aws_iam as iam
from aws_cdk import aws_sagemaker as sagemaker
from constructs import Construct

from toolmask.settings import variables
from toolmask_cdk.config import SELF_HOSTED
from toolmask_cdk.endpoint_config import EndpointConfig, has_gpu, is_graviton
from toolmask_cdk.waivers import waive, waive_folder
from toolmask_cdk.workload import Workload, allow, log_group, policy_of, service_role

_IMAGE_ACCOUNT = "763104351884"  # AWS publishes its Deep Learning Containers from here.
_GPU_HOST = "al2023-ami-sagemaker-inference-gpu-4-1"  # The default one is too old for CUDA 13.
_SLOTS = 4
_START_SECONDS = 1200


class Endpoint(Construct):
    def __init__(
        self, scope: Construct, name: str, settings: EndpointConfig, title: str, log_days: int
    ) -> None:
        super().__init__(scope, name)
        self._name, self._log_days, kind = title, log_days, sagemaker.CfnEndpointConfig
        variant = kind.ProductionVariantProperty(
            variant_name="main",
            model_name=self._model(settings).attr_model_name,
            instance_type=settings.instance_type,
            initial_instance_count=settings.instances,
            inference_ami_version=_GPU_HOST if has_gpu(settings.instance_type) else None,
            model_data_download_timeout_in_seconds=_START_SECONDS,
            container_startup_health_check_timeout_in_seconds=_START_SECONDS,
            routing_config=kind.RoutingConfigProperty(
                routing_strategy="LEAST_OUTSTANDING_REQUESTS"
            ),
        )
        configuration = kind(self, "Config", production_variants=[variant])
        self._endpoint = sagemaker.CfnEndpoint(
            self,
            "Endpoint",
            endpoint_name=self._name,
            endpoint_config_name=configuration.attr_endpoint_config_name,
        )

    def connect(self, gateway: Workload, models: Sequence[str]) -> None:
        gateway.allow(["sagemaker:InvokeEndpoint"], self._endpoint.ref)  # For streams too.
        gateway.variables |= variables(
            upstream=f"sagemaker:{self._endpoint.attr_endpoint_name}",
            aliases=",".join(f"{name}={SELF_HOSTED}" for name in models),
        )

    def _model(self, settings: EndpointConfig) -> sagemaker.CfnModel:
        role, kind = service_role(self, "Role", "sagemaker"), sagemaker.CfnModel
        name, tag = _image(settings)
        arn = f"arn:aws:ecr:{Aws.REGION}:{_IMAGE_ACCOUNT}:repository/{name}"
        images = ecr.Repository.from_repository_attributes(
            self, "Images", repository_arn=arn, repository_name=name
        )
        images.grant_pull(role)
        waive(policy_of(role), "IAM5[Resource::*]", "ECR's log-in has no resources.")
        logs = f"/aws/sagemaker/Endpoints/{self._name}"
        log_group(self, "Logs", self._log_days, log_group_name=logs).grant(
            role,
            *("logs:CreateLogGroup", "logs:CreateLogStream"),
            *("logs:DescribeLogStreams", "logs:PutLogEvents"),
        )
        _allow_reading(role, settings)
        source = kind.S3DataSourceProperty(
            s3_uri=settings.data,
            s3_data_type="S3Object" if settings.is_gguf else "S3Prefix",
            compression_type="None",
        )
        model = kind(
            self,
            "Model",
            execution_role_arn=role.role_arn,
            enable_network_isolation=True,
            primary_container=kind.ContainerDefinitionProperty(
                image=images.repository_uri_for_tag(tag),
                environment=_variables(settings),
                model_data_source=kind.ModelDataSourceProperty(s3_data_source=source),
            ),
        )
        model.node.add_dependency(policy_of(role))
        return model


def _allow_reading(role: iam.Role, settings: EndpointConfig) -> None:
    data = settings.data.replace("s3://", "arn:aws:s3:::") + ("" if settings.is_gguf else "*")
    allow(role, ["s3:GetObject"], data)
    allow(role, ["s3:ListBucket"], data.partition("/")[0])
    if not settings.is_gguf:
        waive_folder(policy_of(role), data)


def _image(settings: EndpointConfig) -> tuple[str, str]:
    if not settings.is_gguf:
        return "vllm", "server-sagemaker-cuda-v2"
    name = "llama-cpp-arm64" if is_graviton(settings.instance_type) else "llama-cpp"
    return name, f"server-sagemaker-{'cuda' if has_gpu(settings.instance_type) else 'cpu'}-v1"


def _variables(settings: EndpointConfig) -> dict[str, str]:
    """Each image turns these into its server's flags."""
    if not settings.is_gguf:
        return {
            "SM_VLLM_MODEL": "/opt/ml/model",
            "SM_VLLM_SERVED_MODEL_NAME": SELF_HOSTED,
            "SM_VLLM_MAX_MODEL_LEN": str(settings.context_tokens),
            "SM_VLLM_ENABLE_AUTO_TOOL_CHOICE": "true",
            "SM_VLLM_TOOL_CALL_PARSER": settings.tool_parser,
        }
    return {
        "SM_LLAMA_CPP_ALIAS": SELF_HOSTED,
        "SM_LLAMA_CPP_JINJA": "true",
        "SM_LLAMA_CPP_PARALLEL": str(_SLOTS),
        "SM_LLAMA_CPP_CTX_SIZE": str(_SLOTS * settings.context_tokens),  # The slots share it.
        **({"SM_LLAMA_CPP_N_GPU_LAYERS": "999"} if has_gpu(settings.instance_type) else {}),
    }
