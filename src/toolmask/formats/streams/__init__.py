"""Each wire format's stream: its events as pieces that can be held and spliced, and its bytes."""
