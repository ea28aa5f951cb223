"""Keeps every SDK, the CDK CLI and the emulator on loopback, whoever runs the tests."""

CLOSED_PORT_URL = "http://127.0.0.1:1"
_KEPT = ("AWS_CA_BUNDLE",)


def isolate(environment, scratch):
    for name in list(environment):
        if (
            name.startswith(
                (
                    "AWS_",
                    "CDK_",
                    "LANGCHAIN_",
                    "LANGSMITH_",
                    "OPENAI_",
                    "OTEL_",
                    "POWERTOOLS_",
                    "_X_AMZN",
                    "TOOLMASK_",
                )
            )
            and name not in _KEPT
        ):
            del environment[name]
    environment.update(
        pointed_at(CLOSED_PORT_URL),
        AWS_ACCESS_KEY_ID="test",
        AWS_SECRET_ACCESS_KEY="test",
        AWS_CONFIG_FILE=f"{scratch}/no-config",
        AWS_SHARED_CREDENTIALS_FILE=f"{scratch}/no-credentials",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
        CDK_DISABLE_CLI_TELEMETRY="true",
        CDK_DISABLE_VERSION_CHECK="1",
        CDK_HOME=f"{scratch}/cdk-home",
        # ministack removes containers of its own from any Docker daemon that it finds.
        DOCKER_HOST=f"unix://{scratch}/no-docker.sock",
        HF_HUB_DISABLE_TELEMETRY="1",
        JSII_SILENCE_WARNING_END_OF_LIFE_NODE_VERSION="20",
        NO_PROXY="127.0.0.1,localhost",
        OPENAI_AGENTS_DISABLE_TRACING="1",
        PYDANTIC_AI_NO_BANNER="1",
        ORT_DISABLE_TELEMETRY="1",
        UV_PYTHON_DOWNLOADS="never",
        XDG_STATE_HOME=f"{scratch}/state",
    )


def pointed_at(url):
    return {"AWS_ENDPOINT_URL": url, "AWS_ENDPOINT_URL_S3": url}
