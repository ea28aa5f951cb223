"""Any server with OpenAI's Chat Completions API."""

import httpx2

from toolmask.core.errors import RequestError
from toolmask.core.json_data import Json, compact_json
from toolmask.core.model import ModelCall
from toolmask.formats.converse_to_openai.reply import converse_response
from toolmask.formats.converse_to_openai.request import openai_request
from toolmask.upstreams.replies import (
    CONNECT_SECONDS,
    CONNECTIONS,
    READ_SECONDS,
    parse_reply,
    understood,
)


class OpenAICompatible:
    def __init__(self, base_url: str, key: str | None) -> None:
        """`base_url` is what an OpenAI SDK would be given. `key` replaces the client's own."""
        url = httpx2.URL(base_url)
        self._url = url.copy_with(path=f"{url.path.rstrip('/') or '/v1'}/chat/completions")
        self._credentials = {"authorization": f"Bearer {key}"} if key else None
        self._http = httpx2.Client(
            headers={"content-type": "application/json"},
            timeout=httpx2.Timeout(READ_SECONDS, connect=CONNECT_SECONDS),
            limits=httpx2.Limits(max_connections=CONNECTIONS),
        )

    def complete(self, call: ModelCall) -> Json:
        if call.wire == "openai":
            return parse_reply(self._post(call.body, call).content)
        response = self._post(openai_request(call.body, call.model), call)
        with understood():
            latency_ms = round(response.elapsed.total_seconds() * 1000)
            return converse_response(parse_reply(response.content), latency_ms)

    def _post(self, body: Json, call: ModelCall) -> httpx2.Response:
        headers = self._credentials or dict(call.credentials)
        try:
            response = self._http.post(self._url, content=compact_json(body), headers=headers)
        except httpx2.ReadTimeout as error:
            message = f"the model service did not answer within {READ_SECONDS} seconds"
            raise RequestError(504, message) from error
        except httpx2.RequestError as error:
            message = f"cannot reach the model service at {self._url.netloc.decode()}: {error}"
            raise RequestError(502, message) from error
        if not response.is_success:
            raise _refusal(response)
        return response


def _refusal(response: httpx2.Response) -> RequestError:
    try:
        error = response.json()["error"]
    except (LookupError, TypeError, ValueError):
        error = response.text[:300]
    details = error if isinstance(error, dict) else None
    return RequestError(
        response.status_code if response.is_error else 502,
        (details or {}).get("message")
        or f"the model service answered {response.status_code}: {' '.join(str(error).split())}",
        openai_error=details,
        retry_after=response.headers.get("retry-after"),
    )
