"""The real CDK CLI deploys to ministack, and real clients call the result."""

import json
import shlex
import time
from collections.abc import Callable
from dataclasses import dataclass

import boto3
import httpx2
import openai
import pytest

from tests.support.agents import RESULT, ConverseAgent, OpenAIAgent
from tests.support.emulator import cdk, upload
from tests.support.environment import pointed_at
from tests.support.gateway import Clients, bearer
from tests.support.samples import MODEL, NAMES, REFUND, REFUND_PLAN, TOOLS, user
from tests.support.turns import CLOSING_TEXT
from toolmask import Selector


@dataclass
class Deployment:
    clients: Clients
    key: str
    outputs: dict
    template: str
    deploy_again: Callable


@pytest.fixture(scope="module")
def deployed(ministack, tmp_path_factory):
    folder = tmp_path_factory.mktemp("deploy")
    env = pointed_at(ministack) | {"CDK_HOME": folder / "home"}
    cdk("bootstrap", "aws://000000000000/us-east-1", "--app", "", env=env, cwd=folder)

    def deploy(*context):
        cdk(
            *("deploy", "-c", "emulator=true", "-c", "policy=every-step", *context),
            *("--require-approval", "never", "-o", folder / "out", "-O", folder / "outputs.json"),
            env=env,
        )
        return json.loads((folder / "outputs.json").read_text())["toolmask-prod"]

    outputs = deploy()
    command = shlex.split(outputs["KeyCommand"])
    assert command[:3] == ["aws", "secretsmanager", "get-secret-value"]
    secret = boto3.client("secretsmanager", endpoint_url=ministack).get_secret_value(
        SecretId=command[command.index("--secret-id") + 1]
    )
    return Deployment(
        Clients(f"{ministack}/_aws/execute-api/{outputs['ApiId']}/prod"),
        secret[command[command.index("--query") + 1]],
        outputs,
        (folder / "out/toolmask-prod.template.json").read_text(),
        deploy,
    )


def test_an_openai_agent_is_masked_at_each_step_and_its_steps_are_stored(
    deployed, bedrock, ministack
):
    table = boto3.resource("dynamodb", endpoint_url=ministack).Table(
        deployed.outputs["SessionTable"]
    )
    before = {item["id"] for item in table.scan()["Items"]}
    bedrock.script = list(REFUND_PLAN)

    assert OpenAIAgent(deployed.clients, key=deployed.key).run() == (REFUND_PLAN, CLOSING_TEXT)

    assert len(TOOLS) > 100
    assert len(bedrock.requests) == 4
    assert all(0 < len(request.tool_names) < len(TOOLS) / 2 for request in bedrock.requests)
    items = [item for item in table.scan()["Items"] if item["id"] not in before]
    items.sort(key=lambda item: item["step"])
    assert [item["calls"] for item in items] == [[name] for name in REFUND_PLAN] + [[]]
    assert [item["shown"] for item in items] == [r.tool_names for r in bedrock.requests]
    assert all(time.time() < item["expires_at"] <= time.time() + 86_400 for item in items)
    for private in ("order 48213", RESULT, CLOSING_TEXT, deployed.key):
        assert private not in str(items)


def test_a_boto3_agent_uses_the_same_key(deployed, bedrock):
    bedrock.script = list(REFUND_PLAN)
    assert ConverseAgent(deployed.clients, key=deployed.key).run() == (REFUND_PLAN, CLOSING_TEXT)
    assert all(len(request.tool_names) < len(TOOLS) for request in bedrock.requests)


def test_the_plain_handler_delivers_both_kinds_of_stream(deployed, bedrock):
    for kind in (OpenAIAgent, ConverseAgent):
        bedrock.script = list(REFUND_PLAN)
        agent = kind(deployed.clients, streams=True, key=deployed.key)
        assert agent.run() == (REFUND_PLAN, CLOSING_TEXT)


def test_a_thin_client_gets_its_history_from_the_table(deployed):
    def select(**fields):
        body = {"messages": REFUND, "tools": TOOLS} | fields
        return deployed.clients.post("/v1/select", body, headers=bearer(deployed.key)).json()

    select(session_id="s", calls=["search_orders"])
    assert select(session_id="s") == select(calls=["search_orders"]) != select()


def test_a_wrong_or_missing_key_is_refused(deployed, bedrock):
    with pytest.raises(openai.AuthenticationError, match="wrong key"):
        OpenAIAgent(deployed.clients, key=deployed.key[:-1]).run()
    body = {"model": MODEL, "messages": [user("Hello")]}
    assert deployed.clients.post("/v1/chat/completions", body).status_code == 401
    assert bedrock.requests == []


def test_a_model_outside_the_list_is_refused(deployed, bedrock):
    with pytest.raises(openai.PermissionDeniedError, match=MODEL):
        deployed.clients.openai(deployed.key).chat.completions.create(
            model="global.anthropic.claude-sonnet-5-5", messages=[user("Hello")]
        )
    assert bedrock.requests == []


def test_bad_input_is_a_400_through_api_gateway(deployed):
    body = {"messages": REFUND, "tools": TOOLS + TOOLS[:1]}
    response = deployed.clients.post("/v1/select", body, headers=bearer(deployed.key))
    assert response.status_code == 400
    assert NAMES[0] in response.json()["error"]["message"]


def test_the_outputs_give_the_url_but_not_the_key(deployed):
    url = f"https://{deployed.outputs['ApiId']}.execute-api.us-east-1.amazonaws.com/prod"
    assert (deployed.outputs["Url"], deployed.outputs["OpenAIBaseUrl"]) == (url, f"{url}/v1")
    assert len(deployed.key) >= 40
    assert deployed.key not in deployed.template + str(deployed.outputs)


# Last, because it changes the deployment.
def test_a_trained_artifact_is_served_from_the_bucket(deployed, ministack, artifacts):
    folder = artifacts("fused")
    upload(ministack, deployed.outputs["ArtifactBucket"], "shop", folder)
    deployed.deploy_again("-c", "artifact=shop")
    url, headers = f"{deployed.clients.url}/health", bearer(deployed.key)
    health = httpx2.get(url, headers=headers, timeout=120).json()
    assert health["artifact"] == Selector.load(folder).version != "untrained"
