"""Joins the text of a repeated call to the text that a client already has."""


class Continuation:
    def __init__(self, said: list[str]) -> None:
        """`said` is what each earlier attempt wrote, of those whose text was sent."""
        self._said = said
        self._parts: list[str] = []
        self._has_parted = not said

    def next(self) -> "Continuation":
        text = "".join(self._parts)
        return Continuation([*self._said, text] if text and self._has_parted else self._said)

    def unsaid(self, fragment: str) -> str:
        """What to send for this fragment: nothing, while it only repeats an earlier attempt."""
        self._parts.append(fragment)
        if self._has_parted:
            return fragment
        text = "".join(self._parts)
        if any(said.startswith(text.rstrip()) for said in self._said):
            return ""
        self._has_parted = True
        repeated = max((said for said in self._said if text.startswith(said)), key=len, default="")
        return text.removeprefix(repeated) if repeated else f"\n\n{text.lstrip()}"
