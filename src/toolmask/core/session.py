"""What one answer leaves for the next request of its conversation."""

from dataclasses import dataclass

from toolmask.core.layout import Carrier, Layout
from toolmask.core.messages import Call
from toolmask.core.store import Step


@dataclass(frozen=True, slots=True)
class HeldAnswer:
    """An answer as the client holds it, and will send it back."""

    text: str = ""
    calls: tuple[Call, ...] = ()
    signatures: tuple[str, ...] = ()
    """What the service signed or encrypted for each piece of reasoning."""
    reissued: str = ""
    """The last signature once more, where the end of a stream gives it in another form."""

    def followed_by(self, rest: "HeldAnswer") -> "HeldAnswer":
        """The whole of an answer that the model finished in a later request."""
        calls, signatures = self.calls + rest.calls, self.signatures + rest.signatures
        return HeldAnswer(self.text + rest.text, calls, signatures, rest.reissued)


@dataclass(frozen=True, slots=True)
class Session:
    """A conversation's state after one answer. It holds all that the next request needs."""

    step: Step
    layout: Layout | None = None
    conversation: str = ""
    """The id of the first request that we saw of it."""
    is_bound: bool = False
    """Whether it holds reasoning that is valid only under this layout, or this list."""
    failed: tuple[Carrier, ...] = ()
    """The carriers that have failed in this conversation."""
