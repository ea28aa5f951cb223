"""Every method and peer on one data set, and `fused` on little data."""

import random
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks.data import load
from benchmarks.peers import PEERS
from benchmarks.scoring import Score, choosing_with, score
from toolmask import Selector
from toolmask.core.logged import Logged
from toolmask.protocols.tools import read_tools
from toolmask.selection.encoder import Encoder
from toolmask.selection.encoder_files import locate_encoder
from toolmask.selection.methods.registry import METHODS
from toolmask.training.train import train

FEW = (10, 50, 140)
FIRST_OF_SGD = 1500
SLOW_PEER, SLOW_PEER_CONVERSATIONS = "graph-tool-call", 120


@dataclass(frozen=True)
class Results:
    methods: dict[str, Score]
    little_data: dict[str, Score]


@threadpool_limits.wrap(limits=1)  # type: ignore[untyped-decorator]
def measure(folder: Path) -> Results:
    training, test = load(folder, "train"), load(folder, "test")
    encoder = Encoder(locate_encoder())
    encoder.embed = cache(encoder.encode)  # The methods share their texts; time is measured apart.
    encoder.embed_message = cache(encoder.embed_message)

    def trained(logs: list[Logged], method: str = "fused") -> Score:
        artifact = train(logs, read_tools(training.tools), encoder, method)
        return score(choosing_with(Selector(encoder=encoder, artifact=artifact), test), test)

    methods = {method: trained(training.logs, method) for method in METHODS}
    sample = random.Random(0).sample(test.logs, min(len(test.logs), SLOW_PEER_CONVERSATIONS))
    for name, peer in PEERS.items():
        logs = sample if name == SLOW_PEER else test.logs
        methods[name] = score(peer(training, encoder), replace(test, logs=logs))
    little_data = {"untrained": trained([])}
    for count in FEW:
        little_data[str(count)] = trained(random.Random(0).sample(training.logs, count))
    if folder.name == "sgd":  # It is ordered by domain, so these lack whole domains.
        little_data[f"first {FIRST_OF_SGD:,}"] = trained(training.logs[:FIRST_OF_SGD])
    return Results(methods, little_data)
