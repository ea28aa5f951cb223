"""Makes the method that an artifact names."""

from toolmask.core.errors import SetupError
from toolmask.core.model import TextModel
from toolmask.selection.artifact import UNTRAINED, Artifact
from toolmask.selection.encoder import Encoder
from toolmask.selection.methods.dtdr import Dtdr, DtdrClusters, DtdrLinear
from toolmask.selection.methods.fused import Fused
from toolmask.selection.methods.known_tools import KnownTools
from toolmask.selection.methods.less_is_more import LessIsMore
from toolmask.selection.methods.method import Method
from toolmask.selection.methods.untrained import Untrained

METHODS = ("fused", "dtdr-l", "dtdr-c", "less-is-more")


def load_method(artifact: Artifact, encoder: Encoder, recommender: TextModel | None) -> Method:
    try:
        return _method(artifact, encoder, recommender)
    except (LookupError, TypeError) as error:
        raise SetupError(f"the artifact is damaged: {error!r}") from error


def _method(artifact: Artifact, encoder: Encoder, recommender: TextModel | None) -> Method:
    arrays, parameters = artifact.arrays, artifact.parameters
    untrained = Untrained(artifact.default_weights)
    if artifact.method == UNTRAINED:
        return untrained
    known = KnownTools(artifact.tools, arrays["uses"])
    match artifact.method:
        case "fused":
            return Fused(arrays, parameters, known, untrained)
        case "dtdr-l":
            return Dtdr(DtdrLinear(arrays, parameters, encoder), known, untrained)
        case "dtdr-c":
            return Dtdr(DtdrClusters(arrays, parameters, encoder, known), known, untrained)
        case "less-is-more":
            return LessIsMore(arrays, known, encoder, recommender)
    raise SetupError(f"the artifact's method {artifact.method!r} is unknown; upgrade toolmask")
