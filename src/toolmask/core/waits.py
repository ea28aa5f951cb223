"""How long the gateway waits for each thing, in seconds."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Waits:
    hold: float = 1.0
    """The longest that an answer is kept from a client, in case its model call is repeated."""
    keep_alive: float = 10.0
    whole_keep_alive: float = 240.0
    """API Gateway ends a response that has been silent for five minutes."""
    store: float = 2.5
    """Long enough for a second try, after one on a dead connection."""
    store_pause: float = 10.0
    """How long a store that keeps timing out is left alone."""
    capture: float = 1.0
    ranking: float = 3.0
    """Past the time for embedding a new catalog."""
    first_release: float = 5.0
    release: float = 1.0
    release_check: float = 30.0
    deadline_margin: float = 1.5
    """What is kept of a Lambda's time, to tell the client and the log that it ran out."""
