"""What the gateway remembers of a conversation, which only that conversation can find and open."""
