"""Text for a terminal."""


def printable(text: str) -> str:
    """Makes someone else's text unable to steer a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
