"""Loads what the settings name: a selector, its Recommender, and demonstrations."""

import logging
from collections.abc import Collection
from pathlib import Path

from toolmask.core.cache import SharedCache
from toolmask.core.errors import InputError, SetupError, needing
from toolmask.core.model import TextModel
from toolmask.policy.hints import Demonstrations
from toolmask.policy.rules import Encoding
from toolmask.selection.artifact import read_artifact
from toolmask.selector import Selector
from toolmask.settings import Settings

_log = logging.getLogger("toolmask")
_S3_SECONDS = 10


def load_selector(
    settings: Settings,
    other_artifact: str | None = None,
    cache: SharedCache | None = None,
    tool_cache: SharedCache | None = None,
) -> Selector:
    def load(folder: Path | None) -> Selector:
        return Selector(
            encoder=settings.encoder,
            encoder_dir=settings.encoder_dir,
            artifact=read_artifact(folder) if folder else None,
            recommender=load_recommender(settings),
            cache=cache,
            tool_cache=tool_cache,
        )

    artifact = other_artifact or settings.artifact
    if not (artifact and artifact.startswith("s3://")):
        return load(Path(artifact) if artifact else None)
    with needing("serve"):
        from toolmask.stores.s3 import S3
    with S3(_S3_SECONDS).artifact_copy(artifact) as folder:
        return load(folder)


def load_recommender(settings: Settings) -> TextModel | None:
    if not (model := settings.recommender):
        return None
    with needing("serve"):
        from toolmask.upstreams.services import connect
        from toolmask.upstreams.text_model import UpstreamTextModel
    upstream = connect(settings.upstream, settings.upstream_key)
    return UpstreamTextModel(upstream, model, settings.aliases.get(model))


def load_demonstrations(settings: Settings, encodings: Collection[Encoding]) -> Demonstrations:
    if Encoding.DEMONSTRATIONS not in encodings:
        return Demonstrations()
    if not settings.demonstrations:
        raise SetupError(
            "the demonstrations encoding needs --demonstrations LOG: an artifact holds no text"
        )
    from toolmask.logs.reader import read_logs

    if not (logs := read_logs([settings.demonstrations], _log.warning).conversations):
        raise InputError("the logs hold no usable record")
    return Demonstrations(logged.conversation for logged in logs)
