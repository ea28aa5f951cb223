"""What is particular to SageMaker. The `upstream` fixture gives it every upstream's tests too."""

import json

import boto3
import openai
import pytest

from tests.support.agents import ConverseAgent, OpenAIAgent
from tests.support.assembly import text
from tests.support.sagemaker import ENDPOINT, model_error
from tests.support.samples import MODEL, REFUND_PLAN, user
from tests.support.turns import CLOSING_TEXT, Turn, aws_frame

UPSTREAM = "--upstream", f"sagemaker:{ENDPOINT}"
IMAGES = "763104351884."


def test_boto3_itself_understands_the_stand_in(sagemaker):
    client, body = boto3.client("sagemaker-runtime"), {"model": "m", "messages": [user("Hello")]}
    call = {"EndpointName": ENDPOINT, "ContentType": "application/json"}
    whole = json.load(client.invoke_endpoint(Body=json.dumps(body), **call)["Body"])
    assert whole["choices"][0]["message"]["content"] == CLOSING_TEXT
    stream = client.invoke_endpoint_with_response_stream(
        Body=json.dumps(body | {"stream": True}), **call
    )
    assert b"".join(e["PayloadPart"]["Bytes"] for e in stream["Body"]).endswith(b"[DONE]\n\n")
    sagemaker.script = [(400, {}, {"error": "Bad"})]
    with pytest.raises(client.exceptions.ModelError) as raised:
        client.invoke_endpoint(Body=json.dumps(body), **call)
    assert raised.value.response["OriginalStatusCode"] == 400


def test_a_character_split_between_parts_arrives_whole(serve, sagemaker):
    sagemaker.script, sagemaker.fragment = [Turn(text="注文" * 99)], 99
    assert ConverseAgent(serve(*UPSTREAM), streams=True).ask().text == "注文" * 99


def test_the_containers_own_error_reaches_the_client(serve, sagemaker):
    error = {"message": "No such role", "code": "bad_role"}
    sagemaker.respond = lambda _: (400, {}, {"error": error})
    with pytest.raises(openai.BadRequestError) as raised:
        OpenAIAgent(serve(*UPSTREAM)).ask()
    assert raised.value.code == "bad_role"


def test_a_prompt_that_the_container_finds_too_long_gets_fewer_tools(serve, sagemaker):
    sagemaker.script = [(400, {}, {"error": {"type": "exceed_context_size_error"}})]
    assert OpenAIAgent(serve(*UPSTREAM, "--edge")).ask().text == CLOSING_TEXT
    first, second = (len(request.tool_names) for request in sagemaker.requests)
    assert second < first


def test_a_call_past_sagemakers_minute_is_not_repeated(serve, sagemaker):
    status, headers, body = model_error(0, "Your invocation timed out")
    sagemaker.script = [(status, headers, body)]
    with pytest.raises(openai.APIStatusError, match=r"504.*timed out"):
        OpenAIAgent(serve(*UPSTREAM)).ask()
    assert len(sagemaker.requests) == 1


def test_sagemakers_own_stream_error_is_no_clean_finish(serve, sagemaker):
    late = {"Message": "Too slow", "ErrorCode": "ModelInvocationTimeExceeded"}
    sagemaker.script = [(200, {}, aws_frame({"ModelStreamError": late}, "exception"))]
    with pytest.raises(openai.APIStatusError, match=r"504.*Too slow"):
        OpenAIAgent(serve(*UPSTREAM), streams=True).ask()


def test_a_wrong_endpoint_is_named_and_the_right_one_is_listed(serve, sagemaker):
    with pytest.raises(openai.BadRequestError, match="Endpoint not found"):
        OpenAIAgent(serve("--upstream", "sagemaker:other")).ask()
    assert [model.id for model in serve(*UPSTREAM).openai().models.list()] == [ENDPOINT]


def test_with_the_templates_variables_an_agent_for_bedrock_gets_the_served_model(
    forms, serve, sagemaker, monkeypatch
):
    form = forms("sagemaker")
    for name, value in form.variables(form.gateway).items():
        if name not in ("TOOLMASK_TABLE", "TOOLMASK_RELEASES", "TOOLMASK_CLOUDWATCH"):
            monkeypatch.setenv(name, value.replace("${ModelsEndpoint}", ENDPOINT))
    sagemaker.script = REFUND_PLAN[:1]
    assert ConverseAgent(serve(), model=MODEL, streams=True).run()[0] == REFUND_PLAN[:1]
    container = form.properties("SageMaker::Model")["PrimaryContainer"]["Environment"]
    assert sagemaker.last.body["model"] == container["SM_LLAMA_CPP_ALIAS"]
    assert len(sagemaker.last.tool_names) < 20
    window = int(container["SM_LLAMA_CPP_CTX_SIZE"]) // int(container["SM_LLAMA_CPP_PARALLEL"])
    assert form.variables(form.gateway)["TOOLMASK_MAX_CONTEXT_TOKENS"] == str(window)


@pytest.mark.parametrize(
    ("name", "image", "kind", "data", "gpu"),
    [
        ("sagemaker", "llama-cpp:server-sagemaker-cuda-v1", "S3Object", "q4/qwen.gguf", True),
        ("eks-tokyo", "llama-cpp-arm64:server-sagemaker-cpu-v1", "S3Object", "qwen.gguf", False),
        ("fargate-tokyo", "vllm:server-sagemaker-cuda-v2", "S3Prefix", "qwen-awq/*", True),
    ],
)
def test_the_endpoint_has_its_image_no_network_and_its_own_model_alone(
    forms, name, image, kind, data, gpu
):
    form = forms(name)
    model = form.properties("SageMaker::Model")
    container = model["PrimaryContainer"]
    assert text(container["Image"]).startswith(IMAGES)
    assert text(container["Image"]).endswith(f"/{image}")
    assert container["ModelDataSource"]["S3DataSource"]["S3DataType"] == kind
    (variant,) = form.properties("SageMaker::EndpointConfig")["ProductionVariants"]
    assert (model["EnableNetworkIsolation"], "InferenceAmiVersion" in variant) == (True, gpu)
    grants = {grant[:3] for grant in form.grants()}
    repository = f"arn:aws:ecr:${{AWS::Region}}:{IMAGES[:-1]}:repository/{image.partition(':')[0]}"
    assert {resource for role, _, resource in grants if role == "${ModelsRole}"} == {
        *(f"arn:aws:s3:::models/{data}", "arn:aws:s3:::models", "${ModelsLogs}", repository, "*")
    }
    assert {a for role, a, on in grants if (role, on) == ("${ModelsRole}", "*")} == {
        "ecr:GetAuthorizationToken"
    }
    (calls,) = [grant for grant in grants if grant[1].startswith(("bedrock", "sagemaker"))]
    assert calls[1:] == ("sagemaker:InvokeEndpoint", "${ModelsEndpoint}")
    assert calls[0] in ("${GatewayRole}", "${GatewayTaskRole}", "${GatewayPodRole}")
