"""Other selectors, each as a `Choose`. None has a shortlist rule, so each shows its best ten."""

import asyncio
from collections.abc import Callable, Sequence

import numpy as np
from agent_tool_router import Router
from graph_tool_call import ToolGraph
from ratel_ai import ExecutableTool, ToolCatalog
from scipy.sparse import csr_matrix

from benchmarks.data import DataSet
from benchmarks.scoring import Choose, score
from toolmask.core.conversation import Conversation
from toolmask.protocols.tools import read_tools
from toolmask.selection.encoder import Encoder
from toolmask.selection.methods.dtdr import request_text
from toolmask.selection.text import stems
from toolmask.selection.tool_index import ToolIndex

SHOWN = 10
Query = Callable[[Conversation], str]


def _best_ten(rank: Callable[[Conversation], Sequence[str]]) -> Choose:
    def choose(conversation: Conversation) -> tuple[Sequence[str], Sequence[str]]:
        ranking = rank(conversation)
        return ranking, ranking[:SHOWN]

    return choose


def bm25(train: DataSet, encoder: Encoder) -> Choose:
    catalog = ToolIndex(read_tools(train.tools), encoder)

    def rank(conversation: Conversation) -> list[str]:
        scores = catalog.words.scores(stems(conversation.request))
        return [catalog.names[row] for row in np.argsort(-scores, kind="stable")]

    return _best_ten(rank)


def ratel(train: DataSet, encoder: Encoder) -> Choose:
    catalog = ToolCatalog()

    async def register() -> None:
        for tool in read_tools(train.tools):
            await catalog.register(
                ExecutableTool(
                    tool.name, tool.name, tool.description, tool.schema, {}, execute=dict
                )
            )

    asyncio.run(register())
    return _best_ten(lambda c: [h.tool_id for h in catalog.search(c.request, len(train.tools))])


def graph_tool_call(train: DataSet, encoder: Encoder) -> Choose:
    """With our encoder and the call history."""
    graph = ToolGraph()
    graph.add_tools(train.tools)
    graph.enable_embedding(lambda texts: [encoder.embed(text).tolist() for text in texts])
    return _best_ten(lambda c: [t.name for t in graph.retrieve(c.request, 50, history=c.calls)])


def agent_tool_router(train: DataSet, encoder: Encoder) -> Choose:
    """TF-IDF and Markov, with the query and mix that do best on the train split's last fifth."""
    cut = len(train.logs) * 4 // 5
    most, rest = (
        DataSet(train.tools, train.logs[:cut]),
        DataSet(train.tools, train.logs[cut:][:150]),
    )
    queries: list[Query] = [lambda conversation: conversation.request, request_text]
    routers = {query: _router(most, query) for query in queries}
    query, mix = max(
        ((query, mix) for query in queries for mix in (0.1, 0.3, 0.5, 0.7)),
        key=lambda pair: score(_routing(routers[pair[0]], *pair), rest).top_1.value,
    )
    return _routing(_router(train, query), query, mix)


def _router(train: DataSet, query: Query) -> Router:
    steps = [step for logged in train.logs for step in logged.steps()]
    fitted = Router.from_examples((query(before), [called]) for before, called in steps)
    numbers = {name: number for number, name in enumerate(fitted.vocab)}
    pairs = [(numbers[b.calls[-1]], numbers[called]) for b, called in steps if b.calls]
    counts = csr_matrix((np.ones(len(pairs)), tuple(np.array(pairs).T)), (len(numbers),) * 2)
    markov = {"markov_counts": counts, "markov_vocab": [name.lower() for name in numbers]}
    return Router(fitted.vec, csr_matrix(fitted.centroids), fitted.vocab, **markov)


def _routing(router: Router, query: Query, mix: float) -> Choose:
    size = len(router.vocab)
    return _best_ten(lambda c: router.route(query(c), size, history=c.calls, markov_alpha=mix))


PEERS: dict[str, Callable[[DataSet, Encoder], Choose]] = {
    "BM25": bm25,
    "agent-tool-router": agent_tool_router,
    "ratel-ai": ratel,
    "graph-tool-call": graph_tool_call,
}
