"""Keys, limits and bad input at the HTTP edge."""

import copy
import socket
from urllib.parse import urlsplit

import boto3
import httpx2
import pytest
from botocore.exceptions import ClientError, NoCredentialsError

from tests.support.gateway import bearer
from tests.support.samples import (
    CONVERSE_TOOLS,
    MODEL,
    TOOLS,
    converse_exchange,
    exchange,
    function,
    user,
)
from toolmask import SetupError, with_key
from toolmask.core.errors import RequestError
from toolmask.server.access import Access

KEY, OTHER_KEY = "first-key-of-16-chars", "other-key-of-16-chars"
HELLO = {"model": MODEL, "messages": [user("Hello")]}
ROUTES = ["/v1/select", "/v1/chat/completions", f"/model/{MODEL}/converse"]


def test_health_names_the_artifact_and_needs_no_key(serve):
    health = httpx2.get(f"{serve('--keys', KEY).url}/health").json()
    assert health == {"status": "ready", "artifact": "untrained", "policy": "cheapest"}


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "gateway.example"])
def test_any_address_but_loopback_needs_keys(host):
    with pytest.raises(SetupError, match="without keys"):
        Access([], host)
    assert Access([], host, trust_network=True).admit({}).key == ""
    with pytest.raises(RequestError, match="wrong key"):
        Access([KEY], host, trust_network=True).admit({})
    assert Access([KEY], host).admit({"authorization": f"Bearer {KEY}"}).key == KEY


def test_only_the_keys_are_admitted(serve):
    gateway = serve("--keys", f"{KEY},{OTHER_KEY}")
    for headers, status in [({}, 401), (bearer(KEY[:-1]), 401), (bearer(OTHER_KEY), 200)]:
        assert gateway.post("/v1/chat/completions", HELLO, headers=headers).status_code == status
    with pytest.raises(ClientError, match=r"AccessDeniedException.*wrong key"):
        gateway.boto3("wrong").converse(modelId=MODEL, messages=[user([{"text": "Hello"}])])


@pytest.mark.parametrize(
    ("options", "sent"),
    [
        ([], f"Bearer {KEY}"),
        (["--keys", KEY], None),
        (["--keys", KEY, "--upstream-key", "sk-1"], "Bearer sk-1"),
    ],
)
def test_a_gateway_key_never_goes_upstream(serve, openai_server, options, sent):
    serve("--upstream", openai_server.url, *options).openai(KEY).chat.completions.create(**HELLO)
    assert openai_server.last.headers.get("authorization") == sent


def test_with_key_keys_one_client_which_needs_no_aws_credentials(serve, openai_server, monkeypatch):
    gateway = serve("--keys", KEY, "--upstream", openai_server.url)
    hello = {"modelId": MODEL, "messages": [user([{"text": "Hello"}])]}
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    session = boto3.Session()
    keyed, other = (session.client("bedrock-runtime", endpoint_url=gateway.url) for _ in range(2))
    assert with_key(keyed, KEY).converse(**hello)["stopReason"] == "end_turn"
    with pytest.raises(NoCredentialsError):
        other.converse(**hello)
    direct = "https://bedrock-runtime.us-east-1.amazonaws.com"
    with pytest.raises(SetupError, match="calls Bedrock itself"):
        with_key(session.client("bedrock-runtime", endpoint_url=direct), KEY)


def test_an_aws_signature_never_goes_upstream(serve, openai_server):
    client = serve("--upstream", openai_server.url).boto3()
    client.converse(modelId=MODEL, messages=[user([{"text": "Hello"}])])
    assert "authorization" not in openai_server.last.headers


def test_a_web_page_cannot_use_a_keyless_server(serve):
    gateway = serve()
    for origin, status in [("https://localhost.example", 403), ("http://localhost:3000", 200)]:
        response = gateway.post("/v1/chat/completions", HELLO, headers={"origin": origin})
        assert response.status_code == status


@pytest.mark.parametrize("path", ROUTES)
@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b'{"messages": [', "not valid JSON"),
        (b"\xff\xfe\xfd", "not valid JSON"),
        (b'{"temperature": NaN}', "NaN is not a finite number"),
        (b"[]", "must be an object"),
        (b"[" * 101 + b"]" * 101, "nested deeper"),
    ],
    ids=["cut", "bytes", "nan", "array", "nesting"],
)
def test_bad_input_is_a_400_that_names_the_cause(serve, bedrock, path, body, cause):
    response = serve().post(path, content=body)
    error = response.json() if path.startswith("/model/") else response.json()["error"]
    assert (response.status_code, bedrock.requests) == (400, [])
    assert cause in error["message"]


@pytest.mark.parametrize("path", ["/v1/select", "/v1/chat/completions"])
@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"messages": []}, "no messages"),
        ({"messages": [{"role": "robot", "content": "Hello"}]}, "unknown role 'robot'"),
        ({"tools": TOOLS[:1] * 2}, "duplicate tool name"),
    ],
)
def test_what_can_be_neither_ranked_nor_translated_is_a_400(serve, bedrock, path, body, cause):
    response = serve().post(path, HELLO | {"tools": []} | body)
    assert (response.status_code, bedrock.requests) == (400, [])
    assert cause in response.json()["error"]["message"]


def test_a_body_over_the_limit_is_a_413(serve):
    response = serve().post("/v1/select", content=b" " * (32 * 2**20 + 1))
    assert (response.status_code, "32 MiB" in response.text) == (413, True)


def test_a_request_that_offers_an_upgrade_keeps_its_body(serve):
    as_java = {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c", "http2-settings": ""}
    body = {"messages": "Hello", "tools": [{"name": "greet"}]}
    assert serve().post("/v1/select", body, headers=as_java).json()["tools"] == body["tools"]


def test_headers_cannot_grow_without_end(serve):
    with socket.create_connection(("127.0.0.1", urlsplit(serve().url).port), 30) as client:
        client.sendall(b"POST /v1/select HTTP/1.1\r\nhost: " + b"x" * 20_000)
        assert client.recv(12) == b"HTTP/1.1 400"


def test_an_unknown_route_lists_the_known_ones(serve):
    response = serve().post("/chat/completions", HELLO)
    assert (response.status_code, "/v1/chat/completions" in response.text) == (404, True)


def wrongly_typed(value):
    """Copies of `value` with one part, at any depth, replaced by another kind of value."""
    yield from (None, 7, "x", [], [7], {}, {"x": 7})
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            for part in wrongly_typed(value[key]):
                changed = copy.copy(value)
                changed[key] = part
                yield changed


SCHEMA = {"anyOf": [{"properties": {"a": {}}, "required": ["a"]}, {"$ref": "#/x"}], "x": {}}
IMAGE_URL = {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgo="}}
IMAGE = {"image": {"format": "png", "source": {"bytes": "iVBORw0KGgo="}}}


@pytest.mark.slow
def test_no_wrongly_typed_field_causes_a_500(serve, openai_server):
    chat = HELLO | {
        "messages": [user([{"type": "text", "text": "Hello"}, IMAGE_URL]), *exchange("a")],
        "tools": [function("a", parameters=SCHEMA)],
        "tool_choice": function("a"),
        "stop": "x",
        "reasoning_effort": "low",
        "response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": {}}},
    }
    tool = {
        "toolSpec": CONVERSE_TOOLS[0]["toolSpec"] | {"inputSchema": {"json": {"type": "object"}}}
    }
    converse = {
        "system": [{"text": "Be brief."}],
        "messages": [user([{"text": "Hello"}, IMAGE]), *converse_exchange("a")],
        "toolConfig": {"tools": [tool], "toolChoice": {"tool": {"name": "search_orders"}}},
        "inferenceConfig": {"maxTokens": 5},
    }
    select = {"messages": "Hello", "tools": [function("a")], "session_id": "s", "calls": ["a"]}
    ours = serve("--encoding", "weighted-hard").url
    other = serve("--upstream", openai_server.url).url
    cases = [*zip([ours] * 3, ROUTES, [select, chat, converse], strict=True)]
    with httpx2.Client() as http:
        for url, path, valid in [*cases, (other, ROUTES[2], converse)]:
            assert http.post(url + path, json=valid).status_code == 200
            for body in wrongly_typed(valid):
                assert http.post(url + path, json=body).status_code in (200, 400), body
