"""Makes the method that an artifact names."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from toolmask.core.conversation import Conversation
from toolmask.core.errors import SetupError
from toolmask.core.model import TextModel
from toolmask.selection.artifact import UNTRAINED, Artifact
from toolmask.selection.encoder import Encoder
from toolmask.selection.methods.dtdr import Dtdr, DtdrClusters, DtdrLinear
from toolmask.selection.methods.fused import Fused
from toolmask.selection.methods.known_tools import KnownTools
from toolmask.selection.methods.less_is_more import LessIsMore
from toolmask.selection.methods.method import Method, Ranking
from toolmask.selection.tool_index import ToolIndex

METHODS = ("fused", "dtdr-l", "dtdr-c", "less-is-more")


@dataclass(frozen=True, slots=True)
class _OwnCatalogOnly:
    """Ranks another agent's tools as if there were no artifact."""

    known: KnownTools
    otherwise: Method
    trained: Method

    def rank(self, conversation: Conversation, catalog: ToolIndex) -> Ranking:
        method = self.otherwise if self.known.is_foreign(catalog) else self.trained
        return method.rank(conversation, catalog)


def load_method(artifact: Artifact, encoder: Encoder, recommender: TextModel | None) -> Method:
    try:
        return _method(artifact, encoder, recommender)
    except (LookupError, TypeError) as error:
        raise SetupError(f"the artifact is damaged: {error!r}") from error


def _method(artifact: Artifact, encoder: Encoder, recommender: TextModel | None) -> Method:
    arrays, parameters = artifact.arrays, artifact.parameters
    untrained, today = artifact.untrained_method, Artifact.untrained(artifact.encoder)
    if artifact.method == UNTRAINED and not artifact.tools:
        return untrained
    known = KnownTools(artifact.tools, arrays.get("uses", np.ones(len(artifact.tools), int)))
    own = partial(_OwnCatalogOnly, known, today.untrained_method)
    match artifact.method:
        case "untrained":
            return own(untrained)
        case "fused":
            return own(Fused(arrays, parameters, known, untrained))
        case "dtdr-l":
            return own(Dtdr(DtdrLinear(arrays, parameters, encoder), known, untrained))
        case "dtdr-c":
            return own(Dtdr(DtdrClusters(arrays, parameters, encoder, known), known, untrained))
        case "less-is-more":
            return LessIsMore(arrays, known, encoder, recommender)
    raise SetupError(f"the artifact's method {artifact.method!r} is unknown; upgrade toolmask")
