"""The settings of a self-hosted model. docs/sagemaker.md explains each."""

import re
from dataclasses import dataclass

from toolmask_cdk.settings import Settings, invalid

_NAMES = ("modelData", "instanceType", "instances", "toolParser")
_DATA = r"s3://[a-z0-9][a-z0-9.-]+/([\w.+=-]+/)*[\w.+=-]+(/|\.gguf)"
_DEFAULT_CONTEXT_TOKENS = 16_384


@dataclass(frozen=True)
class EndpointConfig:
    data: str
    """The s3:// URL of a GGUF file, for llama.cpp, or of a folder, for vLLM."""
    instance_type: str
    instances: int
    context_tokens: int
    tool_parser: str

    @property
    def is_gguf(self) -> bool:
        return self.data.endswith(".gguf")


def has_gpu(instance_type: str) -> bool:
    return instance_type.startswith(("ml.g", "ml.p"))


def is_graviton(instance_type: str) -> bool:
    return bool(re.match(r"ml\.[cmr]\d+g", instance_type))


def read_endpoint_config(given: Settings) -> EndpointConfig | None:
    if given.choice("llm", ("bedrock", "sagemaker"), "bedrock") == "bedrock":
        given.refuse(_NAMES, "-c llm=sagemaker")
        return None
    data = given.required("modelData", _DATA, "the s3:// URL of a .gguf file, or of a folder/")
    # No default: it is billed by the hour, and costs more than the rest of the stack.
    instance_type = given.required(
        "instanceType", r"ml\.[cgmpr]\d[a-z0-9-]*\.\w+", "a type such as ml.g6.xlarge"
    )
    if data.endswith(".gguf"):
        given.refuse(("toolParser",), "a folder as -c modelData")
        parser = ""
    elif has_gpu(instance_type):
        parser = given.required("toolParser", r"[\w-]+", "vLLM's for the model, such as hermes")
    else:
        raise invalid("instanceType", instance_type, "vLLM needs a GPU; give one, or a .gguf file")
    tokens = given.number("maxContextTokens", _DEFAULT_CONTEXT_TOKENS)
    return EndpointConfig(data, instance_type, given.number("instances", 1), tokens, parser)
