"""The content of an OpenAI message as Converse blocks."""

import hashlib
import re
from collections.abc import Iterator

from toolmask.core.errors import InputError
from toolmask.core.json_data import Json
from toolmask.core.shapes import expect, objects, quoted

_IMAGE = re.compile(r"data:image/(png|jpe?g|gif|webp);base64,")
_PDF = "data:application/pdf;base64,"


def content_blocks(content: object, where: str) -> Iterator[Json]:
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    for part, place in objects(parts, where):
        kind = part.get("type")
        if kind in ("text", "refusal"):
            if (text := expect(part.get(kind), str, f"{place}.{kind}")).strip():
                yield {"text": text}
        elif kind == "image_url":
            yield _image(expect(part.get(kind), dict, f"{place}.image_url"), f"{place}.image_url")
        elif kind == "file":
            yield _document(expect(part.get(kind), dict, f"{place}.file"), f"{place}.file")
        else:
            raise InputError(f"{place}: content of type {quoted(kind)} is not supported on Bedrock")


def _image(image: Json, where: str) -> Json:
    url = expect(image.get("url"), str, f"{where}.url")
    if not (header := _IMAGE.match(url)):
        raise InputError(f"{where}.url must be a base64 data: URL of a PNG, JPEG, GIF or WebP")
    kind = header[1].replace("jpg", "jpeg")
    return {"image": {"format": kind, "source": {"bytes": url[header.end() :]}}}


def _document(file: Json, where: str) -> Json:
    data = file.get("file_data")
    if not isinstance(data, str) or not data.startswith(_PDF):
        raise InputError(f"{where}.file_data must be a base64 data: URL of a PDF")
    # Converse wants each name unique, and of letters, digits and single spaces.
    words = re.findall(r"[a-zA-Z0-9]+", str(file.get("filename") or "")[:100])
    name = " ".join([*words, hashlib.sha256(where.encode()).hexdigest()[:6]])
    return {"document": {"format": "pdf", "name": name, "source": {"bytes": data[len(_PDF) :]}}}
