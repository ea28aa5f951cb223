"""The errors that toolmask raises. Each message is one line that names the cause."""

from toolmask.core.json_data import Json


class ToolmaskError(Exception):
    """The base of every error below."""


class InputError(ToolmaskError, ValueError):
    """The caller's messages, tools or request cannot be used."""


class LimitError(InputError):
    """The input is past a limit that the docs state."""


class SetupError(ToolmaskError):
    """Something that toolmask needs is missing or wrongly configured."""


class RequestError(ToolmaskError):
    """A request failed with an HTTP status, at the gateway or at the model service."""

    def __init__(
        self,
        status: int,
        message: str,
        *,
        aws_code: str | None = None,
        openai_error: Json | None = None,
        retry_after: str | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        # Clients branch on the service's own codes, so these survive the trip.
        self.aws_code = aws_code
        self.openai_error = openai_error
        self.retry_after = retry_after


class TransientError(RequestError):
    """The model service billed nothing, and the same call may succeed in a moment."""


class MalformedCallError(TransientError):
    """The model wrote a call that its own server could not read."""


class PromptTooLongError(RequestError):
    """The prompt does not fit the model's context window."""


class StaleThinkingError(RequestError):
    """The history holds reasoning that was signed for another prompt."""


class CacheRefusedError(RequestError):
    """The model service refused the request, and a cache point may be why."""


def missing_extra(extra: str, error: ModuleNotFoundError) -> SetupError:
    return SetupError(
        f"this needs the '{extra}' extra ({error.name} is not installed). "
        f'In a toolmask checkout, run: pip install ".[{extra}]" (or: uv sync --extra {extra})'
    )
