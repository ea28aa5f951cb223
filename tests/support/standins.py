"""Model services on loopback. They follow a script, but call only a tool that they were shown."""

import json
import re
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from tests.support.converse_rules import Rejected, check_request, thinking_signature

CLOSING_TEXT = "All done."


@dataclass
class Received:
    path: str
    headers: dict
    body: dict
    tool_names: list


class StandIn:
    """Each entry of `script` is a tool to call, a list of them, or (status, headers, body)."""

    def __init__(self):
        stand_in = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["content-length"])))
                headers = {name.lower(): value for name, value in self.headers.items()}
                status, reply_headers, reply = stand_in._answer(self.path, headers, body)
                content = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
                self.send_response(status)
                for name, value in ({"content-length": len(content)} | reply_headers).items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(content)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.reset()

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def reset(self):
        self.script, self.requests = [], []

    @property
    def last(self):
        return self.requests[-1]

    def _answer(self, path, headers, body):
        if refusal := self.refusal(path, headers, body):
            return refusal
        shown = self.tool_names(body)
        self.requests.append(Received(path, headers, body, shown))
        step = self.script.pop(0) if self.script else []
        if isinstance(step, tuple):
            return step
        wanted = [step] if isinstance(step, str) else step
        calls = {f"call_{len(self.requests)}_{i}": n for i, n in enumerate(wanted) if n in shown}
        return 200, {}, self.reply(body, calls)


class BedrockStandIn(StandIn):
    def reset(self):
        super().reset()
        self.thinks = False

    def refusal(self, path, headers, body):
        if not (route := re.fullmatch(r"/model/([^/]+)/converse", path)):
            return aws_error(404, "UnknownOperationException", path)
        if "/bedrock/aws4_request" not in headers.get("authorization", ""):
            return aws_error(403, "AccessDeniedException", "the request is not signed")
        try:
            check_request(unquote(route[1]), body)
        except Rejected as error:
            return aws_error(400, "ValidationException", str(error))
        return None

    def tool_names(self, body):
        tools = body.get("toolConfig", {}).get("tools", [])
        return [tool["toolSpec"]["name"] for tool in tools if "toolSpec" in tool]

    def reply(self, body, calls):
        uses = [{"toolUse": {"toolUseId": i, "name": n, "input": {}}} for i, n in calls.items()]
        reasoning = {"reasoningText": {"text": "Hm.", "signature": thinking_signature(body)}}
        content = [{"reasoningContent": reasoning}] if self.thinks else []
        content += uses or [{"text": CLOSING_TEXT}]
        usage = {"inputTokens": 100, "cacheReadInputTokens": 20, "outputTokens": 5}
        return {
            "output": {"message": {"role": "assistant", "content": content}},
            "stopReason": "tool_use" if calls else "end_turn",
            "usage": usage | {"totalTokens": 125},
            "metrics": {"latencyMs": 1},
        }


def saying(text):
    """A scripted answer of the OpenAI stand-in, billed at 50 tokens in and 10 out."""
    usage = {"prompt_tokens": 50, "completion_tokens": 10}
    return (
        200,
        {},
        {"choices": [{"message": {"role": "assistant", "content": text}}], "usage": usage},
    )


def aws_error(status, code, message):
    return status, {"x-amzn-errortype": code}, {"message": message}


class OpenAIStandIn(StandIn):
    def refusal(self, path, headers, body):
        if path.partition("?")[0] != "/v1/chat/completions":
            return 404, {}, {"error": {"message": f"no route {path}"}}
        awaited = []
        for message in body["messages"]:
            if message["role"] == "tool" and message["tool_call_id"] in awaited:
                awaited.remove(message["tool_call_id"])
            elif awaited or message["role"] == "tool":
                return 400, {}, {"error": {"message": "each call needs its result next"}}
            else:
                awaited = [call["id"] for call in message.get("tool_calls") or []]
        return None

    def tool_names(self, body):
        return [tool["function"]["name"] for tool in body.get("tools", []) if "function" in tool]

    def reply(self, body, calls):
        message = {"role": "assistant", "content": None if calls else CLOSING_TEXT}
        if calls:
            message["tool_calls"] = [
                {"id": i, "type": "function", "function": {"name": name, "arguments": "{}"}}
                for i, name in calls.items()
            ]
        finish = "tool_calls" if calls else "stop"
        usage = {"prompt_tokens": 120, "completion_tokens": 5, "total_tokens": 125}
        return {
            "id": "chatcmpl-1",
            "object": "chat.completion",
            "created": 1,
            "model": body["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
            "usage": usage | {"prompt_tokens_details": {"cached_tokens": 20}},
            "a_newer_field": True,
        }
