"""publish, rollback, policy and capture, on the emulator's S3, with the gateway in this process."""

import gzip
import json
import shutil
from dataclasses import replace

import boto3
import httpx2
import numpy as np
import pytest

from tests.support.agents import AGENTS, ConverseAgent, OpenAIAgent
from tests.support.environment import CLOSED_PORT_URL
from tests.support.logs import PLANS, invoke, shop_log, write_lines
from tests.support.samples import NAMES, REFUND, REFUND_PLAN, TOOLS, TOOLS_FILE, UNRELATED
from tests.support.turns import CLOSING_TEXT, Turn
from toolmask import InputError, Selector, SetupError
from toolmask.core.release import Release
from toolmask.logs.reader import read_logs
from toolmask.operations.stack import Stack
from toolmask.selection.artifact import read_artifact, write_artifact
from toolmask.stores.releases import Releases
from toolmask.stores.s3 import S3


@pytest.fixture
def url(bucket, waits, monkeypatch):
    url = f"s3://{bucket}/releases"
    outputs = {"Releases": url, "Policy": "cheapest"}
    monkeypatch.setattr(Stack, "find", lambda stage: Stack(stage, outputs))
    waits.update(release_check=0, release=120)
    return url


@pytest.fixture
def releases(url):
    return Releases(url, S3())


@pytest.fixture
def versions(artifacts):
    return [read_artifact(artifacts(method)).version for method in ("fused", "dtdr-c")]


def health(gateway):
    answer = httpx2.get(f"{gateway.url}/health", timeout=120).json()
    return answer["status"], answer["artifact"]


def damage(bucket, version):
    s3 = boto3.client("s3")
    listed = s3.list_objects_v2(Bucket=bucket, Prefix=f"releases/versions/{version}")["Contents"]
    (key,) = [entry["Key"] for entry in listed if entry["Key"].endswith(".npz")]
    s3.put_object(Bucket=bucket, Key=key, Body=b"damaged")


def test_a_running_gateway_follows_publishes_and_rollbacks(serve, url, artifacts, versions):
    gateway, seen = serve("--releases", url), []
    fused, other = ("publish", artifacts("fused")), ("publish", artifacts("dtdr-c"))
    back = ("rollback",)
    for command in (fused, other, other, back, back, ("rollback", "--to", versions[1])):
        invoke(*command)
        seen.append(health(gateway)[1])
    assert seen == [versions[0], versions[1], versions[1], versions[0], "untrained", versions[1]]


def test_a_publish_outranks_the_deployed_artifact_and_policy(serve, url, artifacts, versions):
    invoke("publish", artifacts("fused"))
    invoke("policy", "observe")
    gateway = serve(
        "--releases", url, "--artifact", str(artifacts("dtdr-c")), "--policy", "every-step"
    )
    (agent := OpenAIAgent(gateway)).ask()
    assert (health(gateway)[1], agent.reason) == (versions[0], "observe")
    assert "cheapest for 100%" in invoke("policy", "deployed").stdout


def test_a_damaged_or_mismatched_artifact_is_not_published(
    releases, artifacts, encoder_files, tmp_path
):
    good = read_artifact(artifacts("fused"))
    misshapen = replace(good, arrays={**good.arrays, "shared": np.zeros(100)})
    write_artifact(misshapen, encoder_files, tmp_path / "misshapen")
    for name in ("cut", "other-encoder"):
        shutil.copytree(artifacts("fused"), tmp_path / name)
    next((tmp_path / "cut").rglob("*.npz")).write_bytes(b"cut")
    manifest = tmp_path / "other-encoder/manifest.json"
    manifest.write_text(manifest.read_text().replace('"revision": "', '"revision": "0'))
    causes = {"misshapen": "cannot rank", "cut": "checksum", "other-encoder": "another revision"}
    for name, cause in causes.items():
        with pytest.raises(SetupError, match=cause):
            invoke("publish", tmp_path / name)
    assert releases.live() == Release()


def test_a_version_is_never_overwritten_and_a_bad_copy_never_goes_live(
    releases, bucket, artifacts, versions
):
    releases.upload(artifacts("fused"), versions[0])
    damage(bucket, versions[0])
    with pytest.raises(SetupError, match=f"{versions[0]} cannot be used.*checksum"):
        invoke("publish", artifacts("fused"))
    releases.upload(artifacts("fused"), versions[1])
    with pytest.raises(SetupError, match="holds another version"):
        invoke("rollback", "--to", versions[1])
    assert releases.live() == Release()


def test_the_last_good_artifact_serves_on_old_and_new_instances(
    serve, url, bucket, artifacts, versions, bedrock, records
):
    invoke("publish", artifacts("fused"))
    running = serve("--releases", url)
    invoke("publish", artifacts("dtdr-c"))
    damage(bucket, versions[1])
    assert health(running) == health(serve("--releases", url)) == ("stale artifact", versions[0])

    damage(bucket, versions[0])
    agent = OpenAIAgent(serve("--releases", url))
    assert (agent.ask().text, agent.reason, bedrock.last.tool_names) == (
        CLOSING_TEXT,
        "no artifact",
        NAMES,
    )
    assert records()[-1]["artifact_fault"] is True
    with pytest.raises(SetupError, match="Nothing changed"):
        invoke("rollback")


def test_a_damaged_pointer_changes_nothing(serve, url, bucket, artifacts, versions):
    invoke("publish", artifacts("fused"))
    gateway = serve("--releases", url)
    boto3.client("s3").put_object(Bucket=bucket, Key="releases/live.json", Body=b"[")
    assert health(gateway) == ("stale artifact", versions[0])


def test_a_pointer_of_format_1_opens(releases, bucket):
    stored = (
        b'{"toolmask_release": 1, "versions": ["0123456789ab"], "policy": "observe", "share": 0.5}'
    )
    boto3.client("s3").put_object(Bucket=bucket, Key="releases/live.json", Body=stored)
    assert releases.live() == Release(("0123456789ab",), "observe", 0.5)


def test_two_changes_at_once_lose_neither_silently(releases):
    def overtaken(release):
        invoke("policy", "observe")
        return replace(release, share=0.5)

    with pytest.raises(SetupError, match="someone else changed"):
        releases.change(overtaken)
    assert releases.live() == Release(policy="observe")


def test_a_rollout_keeps_each_conversation_on_its_side(serve, url, bedrock, records, monkeypatch):
    invoke("policy", "every-step", "--share", "0.25")
    gateway = serve("--releases", url)
    inside, outside = OpenAIAgent(gateway, key="a"), OpenAIAgent(gateway, key="b")
    for agent, draw in [(inside, 0.2), (outside, 0.3), (inside, 0.9), (outside, 0.0)]:
        monkeypatch.setattr("random.random", lambda draw=draw: draw)
        agent.ask(f"{REFUND}, for {agent.key}")
    assert [record["policy"] for record in records()] == ["every-step", "cache"] * 2


def test_the_off_switch_breaks_no_conversation_with_a_frozen_list(serve, url, bedrock):
    bedrock.thinks, bedrock.script = True, ["search_orders"]
    (agent := ConverseAgent(serve("--releases", url))).ask()
    invoke("policy", "observe")
    assert (agent.step().text, bedrock.last.tool_names, bedrock.refusals) == (
        CLOSING_TEXT,
        NAMES,
        [],
    )


def test_check_refuses_worse_recall_or_cost_and_passes_an_equal(
    releases, artifacts, versions, tmp_path
):
    check = (
        "--check",
        write_lines(tmp_path / "new.jsonl", shop_log(range(500, 540))),
        "--tools",
        TOOLS_FILE,
    )
    assert "is live" in invoke("publish", artifacts("fused"), *check).stdout

    wrong = [json.dumps(record) for record in shop_log(range(240))]
    for name in PLANS["Code purple on {n}"]:
        wrong = [line.replace(name, UNRELATED) for line in wrong]
    logs = write_lines(tmp_path / "wrong.jsonl", map(json.loads, wrong))
    invoke("train", logs, "--tools", TOOLS_FILE, "--out", tmp_path / "forgetful")
    invoke("train", "--tools", TOOLS_FILE, "--out", tmp_path / "untrained")
    for name, cause in {"forgetful": "its recall is", "untrained": "times the live one"}.items():
        with pytest.raises(InputError, match=f"not published: .*{cause}"):
            invoke("publish", tmp_path / name, *check)
    assert releases.live().versions == (versions[0],)


@pytest.mark.parametrize("agent", AGENTS.values())
def test_captured_steps_read_back_as_one_conversation(serve, bucket, bedrock, agent):
    bedrock.script = [Turn(REFUND_PLAN[:1], "Looking."), REFUND_PLAN[1:]]
    agent(serve("--capture", f"s3://{bucket}/steps"), key="a-secret").run()
    s3 = S3()
    steps = [json.loads(gzip.decompress(s3.read(url))) for url in s3.urls(f"s3://{bucket}/steps")]
    assert (len(steps), bedrock.last.tool_names in [step["shown"] for step in steps]) == (3, True)
    assert "a-secret" not in str(steps)
    logs = read_logs([f"s3://{bucket}/steps"], pytest.fail)
    (logged,) = logs.conversations
    assert (logged.conversation.request, logged.conversation.calls) == (REFUND, REFUND_PLAN)
    assert (logged.masked, [*logs.tools]) == (True, NAMES)


def test_a_failing_capture_fails_no_request(serve, monkeypatch, records):
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", CLOSED_PORT_URL)
    assert OpenAIAgent(serve("--capture", "s3://bucket/steps")).ask().text == CLOSING_TEXT
    assert records()[0]["capture_error"] == "SetupError"


def captured(records, masked):
    """In format 1, which users have stored."""
    for record in records:
        *messages, response = record["messages"]
        request = {"messages": messages, "tools": TOOLS}
        yield {"toolmask_capture": 1, "masked": masked, "request": request, "response": response}


@pytest.mark.slow
def test_masked_conversations_teach_but_never_vouch_for_recall(tmp_path):
    masked = write_lines(tmp_path / "masked.jsonl", captured(shop_log(range(240)), True))
    assert "cannot vouch" in invoke("train", masked, "--out", tmp_path / "out").stdout
    assert (
        Selector.load(tmp_path / "out").select("Code purple on 7", TOOLS).ranking[0][0]
        == "get_on_call"
    )
    with pytest.raises(InputError, match="every conversation was masked"):
        invoke("eval", masked)
    control = write_lines(tmp_path / "control.jsonl", captured(shop_log([900]), False))
    report = json.loads(invoke("eval", masked, control, "--json").stdout)
    assert (
        report["conversations"],
        "masked conversations are left out" in str(report["warnings"]),
    ) == (1, True)
