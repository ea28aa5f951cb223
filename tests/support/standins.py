"""Model services on loopback, which follow a script."""

import itertools
import json
import random
import re
import string
import threading
from contextlib import suppress
from dataclasses import dataclass, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import apis
from tests.support.apis import aws_error
from tests.support.converse_rules import Rejected, require
from tests.support.messages_rules import BEDROCK_BETAS
from tests.support.turns import CLOSING_TEXT, THOUGHT, Cut, Said, Turn

USAGE = {"inputTokens": 100, "cacheReadInputTokens": 20}
_FINDER, _DISPATCHER = "More tools exist", "Calls a loaded tool"
_DESCRIBED = re.compile(r'\\n\{\\"name\\":\\"([^\\]+)\\"')
_MOST_ASKED = 4


@dataclass
class Received:
    path: str
    headers: dict
    body: dict
    tool_names: list
    """Those whose definitions it has, without the gateway's own."""
    finder: str | None
    connection: object
    api: apis.Api
    loads_by_name: bool
    dispatcher: dict | None
    listed: list
    """Those of them that it can call directly."""

    def dispatched(self, name, arguments):
        """A well-formed call of a tool that it has only as text."""
        as_text = "written out" in str(self.dispatcher)
        fields = {"name": name, "arguments": json.dumps(arguments) if as_text else arguments}
        return self.dispatcher["name"], fields


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.send(*self.server.stand_in.get(self.path))

    def do_POST(self):
        body = self.server.stand_in.read(self.rfile.read(int(self.headers["content-length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.send(*self.server.stand_in.answer(self.path, headers, body, self.connection))

    def send(self, status, headers, reply):
        if isinstance(reply, dict | bytes):
            content = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
            self.start(
                status,
                {"content-length": len(content), "content-type": "application/json"} | headers,
            )
            self.wfile.write(content)
            return
        self.start(status, headers | {"transfer-encoding": "chunked"})
        try:
            for data in reply:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        except Cut as cut:
            self.close_connection = not cut.cleanly
        if not self.close_connection:
            self.wfile.write(b"0\r\n\r\n")

    def start(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class StandIn:
    """Each entry of `script` is a Turn, a tool to call, a list of them, or (status, headers, body).

    `respond`, if set, is asked in its place, with what was received.
    """

    def __init__(self):
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.stand_in = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self._random = random.Random(self._server.server_port)
        self.reset()

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def reset(self):
        self.script, self.requests, self.refusals = [], [], []
        self.respond = self.cache = None
        self.models = ["local", "org/other"]
        self.thinks, self.strict, self.fragment = False, True, 5
        self.thought, self.output_tokens, self.betas = THOUGHT, lambda said: 5, BEDROCK_BETAS
        self.refuses, self.ignores = [], None
        """Carriers to refuse, by name; and "deferral" or "additions" to pass over in silence."""
        self.stored, self.dropped = {}, 0
        self.counts_ids = False
        """Whether an answer's calls are `call_0` and so on, and a response is `resp_1`."""
        self.reissues = False
        """Whether a Responses stream ends with its reasoning encrypted anew, as OpenAI's does."""
        self.window = None
        self.searches = True
        """If not, it takes another tool in place of one that it lacks, as a small model does."""
        self.dispatches = Received.dispatched
        self.counts_cache = True
        """Whether Chat Completions' usage tells of the cache, which vLLM's does not by default."""
        self.owner = "system"
        self._numbers = itertools.count(1)

    def seed(self, number):
        self._random.seed(number)

    def token(self, size):
        return "".join(self._random.choices(string.ascii_letters + string.digits, k=size))

    @property
    def last(self):
        return self.requests[-1]

    def read(self, content):
        return json.loads(content)

    def get(self, path):
        return (
            200,
            {},
            {
                "object": "list",
                "data": [{"id": name, "owned_by": self.owner} for name in self.models],
            },
        )

    def answer(self, path, headers, body, connection):
        if isinstance(kind := self.api(path.partition("?")[0], headers), tuple):
            self.refusals.append(kind)
            return kind
        api = kind(self, path.partition("?")[0], headers, body)
        try:
            if self.strict:
                api.check()
            require(not self.window or api.tokens() <= self.window, "prompt is too long")
        except (Rejected, AttributeError, LookupError, TypeError, ValueError) as error:
            self.refusals.append(api.refusal(str(error)))
            return self.refusals[-1]
        if kind is apis.Count:
            return 200, {}, {"input_tokens": api.tokens()}
        if failure := api.failure():
            self.refusals.append(failure)
            return failure
        tools = api.tools()
        finders = [t for t in tools if (t.get("description") or "").startswith(_FINDER)]
        ours = [t for t in tools if (t.get("description") or "").startswith(_DISPATCHER)]
        listed = [tool["name"] for tool in tools if tool not in finders + ours]
        described = _DESCRIBED.findall(json.dumps(api.prompt())) if ours else []
        names, dispatcher = [*dict.fromkeys(listed + described)], ours[0] if ours else None
        finder, by_name = finders[0]["name"] if finders else None, "'names'" in str(finders)
        received = Received(
            path, headers, body, names, finder, connection, api, by_name, dispatcher, listed
        )
        self.requests.append(received)
        step = self.respond(received) if self.respond else (self.script or [[]]).pop(0)
        if isinstance(step, tuple):
            return step
        turn = step if isinstance(step, Turn) else Turn([step] if isinstance(step, str) else step)
        number, calls = next(self._numbers), self._calls(turn, received)
        ids = (f"call_{i if self.counts_ids else self.token(24)}" for i in itertools.count())
        said = Said(
            text=turn.text if turn.text is not None else "" if calls else CLOSING_TEXT,
            calls=[(next(ids), *call) for call in calls],
            signature=api.signature() if self.thinks else None,
            usage=self.cache.bill(api.model, api.prompt()) if self.cache else USAGE,
            fragment=self.fragment,
            thought=self.thought,
            number=number,
            stop=turn.stop,
        )
        said.usage = said.usage | {"outputTokens": self.output_tokens(said)}
        return self.reply(received, said, turn.pause or (lambda event: None))

    def reply(self, received, said, pause):
        return received.api.reply(said, pause)

    def _calls(self, turn, received):
        wanted = [(call, {}) if isinstance(call, str) else call for call in turn.calls]
        calls = [call for call in wanted if turn.blind or call[0] in received.tool_names]
        lacking = [call for call in wanted if call not in calls]
        if lacking and not self.searches:
            calls, lacking = calls + [(name, {}) for name in received.listed[:1]] * len(lacking), []
        described = set(received.tool_names).difference(received.listed)
        calls = [self.dispatches(received, *c) if c[0] in described else c for c in calls]
        if not (lacking and received.finder):
            return calls
        search = {"need": turn.need or lacking[0][0].replace("_", " ")}
        if received.loads_by_name:
            names = [*dict.fromkeys(name for name, _ in lacking)]
            later = (
                n for n in dict.fromkeys(turn.ahead) if n not in (*names, *received.tool_names)
            )
            names += itertools.islice(later, max(_MOST_ASKED - len(names), 0))
            search = search if turn.need else {"names": names}
            calls = calls if turn.beside else []
            turn = replace(turn, calls=lacking if calls else wanted, need=None)
        if not self.respond:
            self.script.insert(0, turn)
        return [*calls, (received.finder, search)]


class BedrockStandIn(StandIn):
    has_responses = True

    def api(self, path, headers):
        """Or the refusal."""
        is_signed = not self.strict or "/bedrock/aws4_request" in headers.get("authorization", "")
        if path == "/openai/v1/responses" and is_signed and self.has_responses:
            return apis.BedrockResponses
        if not (
            found := re.fullmatch(
                r"/model/[^/]+/(converse|invoke)(-with-response)?(-stream)?", path
            )
        ):
            if path.endswith("/count-tokens"):
                return aws_error(
                    400,
                    "ValidationException",
                    "The provided model doesn't support counting tokens.",
                )
            return aws_error(404, "UnknownOperationException", path)
        if not is_signed:
            return aws_error(403, "AccessDeniedException", "the request is not signed")
        return apis.Converse if found[1] == "converse" else apis.Invoke


class AnthropicStandIn(StandIn):
    def api(self, path, headers):
        if path == "/v1/messages/count_tokens":
            return apis.Count
        return apis.Messages if path == "/v1/messages" else _no_route(path)


class OpenAIStandIn(StandIn):
    has_responses = True

    def api(self, path, headers):
        if path == "/v1/responses" and self.has_responses:
            return apis.Responses
        return apis.Chat if path == "/v1/chat/completions" else _no_route(path)


def _no_route(path):
    return 404, {}, {"error": {"message": f"no route {path}"}}


def saying(text):
    """A scripted answer of the OpenAI stand-in, billed at 50 tokens in and 10 out."""
    usage = {"prompt_tokens": 50, "completion_tokens": 10}
    message = {"role": "assistant", "content": text}
    return 200, {}, {"choices": [{"message": message}], "usage": usage}


def throttled(retry_after=None):
    """In the form of either service."""
    status, headers, body = aws_error(429, "ThrottlingException", "Slow down")
    wait = {"retry-after": retry_after} if retry_after else {}
    return status, headers | wait, body | {"error": {"message": "Slow down"}}
