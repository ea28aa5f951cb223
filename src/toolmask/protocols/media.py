"""Images and documents, whose labels are often odd or wrong."""

import base64

from toolmask.core.errors import InputError
from toolmask.core.messages import Media, Text
from toolmask.core.shapes import quoted
from toolmask.protocols.codec import unsupported

PDF = "application/pdf"
# How the first bytes of each format read in base64.
_STARTS = {
    "iVBORw": "image/png",
    "/9j/": "image/jpeg",
    "R0lGOD": "image/gif",
    "JVBE": PDF,
}
_LONGEST_HEADER = 256


def media(label: str, data: str, name: str = "") -> Media:
    """Types media by its bytes, and by its label only if they say nothing."""
    for space in "\n\r ":
        data = data.replace(space, "") if space in data else data
    found = next((kind for start, kind in _STARTS.items() if data.startswith(start)), None)
    if data.startswith("UklGR") and data[11:15] == "XRUJ":  # RIFF, a length, WEBP
        found = "image/webp"
    return Media(found or label.strip().lower().replace("/jpg", "/jpeg"), data, name=name)


def from_url(url: str, where: str, label: str = "image/*", name: str = "") -> Media:
    if url[:5].lower() != "data:":
        return Media(label, url=url, name=name)
    header, comma, _ = url[5:_LONGEST_HEADER].partition(",")
    if not comma or not header.lower().endswith(";base64"):
        raise InputError(f"{where} must be a base64 data: URL")
    return media(header.partition(";")[0] or label, url[len(header) + 6 :], name)


def as_url(part: Media) -> str:
    return part.url or f"data:{part.media_type};base64,{part.data}"


def as_text(part: Media) -> Text | Media:
    """Turns a document of plain text into text, which every API can carry."""
    if not (part.media_type.startswith("text/") and part.data):
        return part
    try:
        text = base64.b64decode(part.data).decode(errors="replace")
    except ValueError as error:
        raise InputError("a document's data is not base64") from error
    return Text(f"{part.name}:\n{text}" if part.name else text)


def unsupported_media(part: Media) -> InputError:
    kind = f"content of type {quoted(part.media_type)}"
    return unsupported(f"{kind} at a URL that is no base64 data: URL" if part.url else kind)
