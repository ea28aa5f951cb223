"""SmolLM3-3B on bfcl-multi-turn, through the gateway's code, beside all tools and two peers."""

import random
import shutil
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import click
import httpx2

from benchmarks.data import ROOT, data_argument
from benchmarks.loopback import conversations, scratch_folder, tools_of
from benchmarks.scoring import print_table
from benchmarks.smollm import SMOLLM3, llama_server, model_file
from toolmask import Selector
from toolmask.cli.logs import progress
from toolmask.core.conversation import Conversation
from toolmask.core.json_data import Json
from toolmask.core.logged import Logged
from toolmask.evaluation.answers import Answers, ModelAnswer
from toolmask.evaluation.arms import ALL_TOOLS, Arm
from toolmask.evaluation.asker import Asking, tried
from toolmask.evaluation.model_report import Trial, model_report
from toolmask.evaluation.questions import Question, questions
from toolmask.evaluation.tables import model_tables
from toolmask.policy.hints import Demonstrations
from toolmask.policy.rules import Encoding, Policy
from toolmask.protocols.logged import read_exchange
from toolmask.protocols.tools import read_tools
from toolmask.selection.encoder import Encoder
from toolmask.selection.encoder_files import locate_encoder
from toolmask.settings import Settings
from toolmask.training.train import train
from toolmask.upstreams.services import connect
from toolmask.upstreams.text_model import UpstreamTextModel

_ARMS = (ALL_TOOLS, "fused", "dtdr-l", "less-is-more")
_REQUEST = {"parallel_tool_calls": False}
# On a processor, flash attention and drafting both slow a long prompt's answers.
_SERVER = "--predict", "160", "--temp", "0", "--flash-attn", "off"
_HELD_OUT = 45


def logs_of(folder: Path, split: str) -> tuple[list[Logged], list[Logged]]:
    """Gives the conversations to learn from, and those to ask about."""
    learned, asked = (
        [Logged(read_exchange(log, None)[0], each) for log in conversations(folder, each)]
        for each in ("train", split)
    )
    if split == "train":
        random.Random(0).shuffle(learned)
        return learned[_HELD_OUT:], learned[:_HELD_OUT]
    return learned, asked


def _warm(url: str, tools: list[Json], saved: Path) -> None:
    """Puts all tools in the server's cache. That takes many minutes, so the result is saved."""
    action = "restore" if saved.exists() else "save"
    if action == "save":
        body = {"messages": [{"role": "user", "content": "Hello"}], "tools": tools, "max_tokens": 1}
        httpx2.post(f"{url}/chat/completions", json=body, timeout=7200).raise_for_status()
    slot = f"{url.removesuffix('/v1')}/slots/0?action={action}"
    httpx2.post(slot, json={"filename": saved.name}, timeout=600).raise_for_status()


def _in_levels(
    arm: Arm,
    whole: Arm,
    steps: list[Question],
    ask: Callable[[Arm, list[Question]], list[ModelAnswer]],
) -> list[ModelAnswer]:
    """Less-is-More's Level 3 is all tools, so there it gets their answer, from the warm cache."""
    levels, seconds = [], []
    for step in progress(steps, "Recommending"):
        started = time.monotonic()
        levels.append(arm.selector.select(Conversation(step.before), step.tools).level)
        seconds.append(time.monotonic() - started)
    own = iter(ask(arm, [step for step, level in zip(steps, levels, strict=True) if level != 3]))
    answers = (
        each if level == 3 else next(own)
        for each, level in zip(ask(whole, steps), levels, strict=True)
    )
    return [replace(a, seconds=a.seconds + more) for a, more in zip(answers, seconds, strict=True)]


@click.command(help=__doc__)
@data_argument
@click.option(
    "--llama",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    default=lambda: Path(shutil.which("llama-server") or ".").parent,
    help="The folder of llama-server and llama-quantize, built for this processor.",
)
@click.option("--steps", default=100)
@click.option(
    "--split", type=click.Choice(["train", "test"]), default="test", help="Tune on train."
)
@click.option("--arm", "names", type=click.Choice(_ARMS), multiple=True, default=_ARMS)
@click.option("--min-probability", "chances", type=float, multiple=True, help="To try with fused.")
@click.option("--encoding", type=click.Choice([*map(str, Encoding)]), help="To try with fused.")
@click.option("--threads", default=2)
@click.option("--port", default=18080, help="A run goes on from its last answer on the same one.")
def main(
    data: Path,
    llama: Path,
    steps: int,
    split: str,
    names: tuple[str, ...],
    chances: tuple[float, ...],
    encoding: str | None,
    threads: int,
    port: int,
) -> None:
    folder, file = data / "bfcl-multi-turn", model_file(SMOLLM3, "Q4_0", llama)
    tools, (learned, asked) = tools_of(folder), logs_of(folder, split)
    (kept := ROOT / "build/real-model").mkdir(parents=True, exist_ok=True)
    options = *_SERVER, "--threads", str(threads), "--slot-save-path", str(kept)
    with (
        scratch_folder(),
        llama_server(llama, SMOLLM3, file, kept / f"log-{port}", *options, port=port) as url,
    ):
        settings, encoder = Settings(upstream=url, edge=True), Encoder(locate_encoder())
        rules, recommender = settings.rules, UpstreamTextModel(connect(url), file.stem)

        whole = Arm(ALL_TOOLS, Selector(), replace(rules, policy=Policy.OBSERVE))
        asking, answers = (
            Asking(settings, None, _REQUEST, 0, Demonstrations()),
            Answers(kept / "answers.jsonl"),
        )

        def arms_of(name: str) -> list[Arm]:
            if name == ALL_TOOLS:
                return [whole]
            artifact = train(learned, read_tools(tools), encoder, name)
            selector = Selector(artifact=artifact, recommender=recommender)
            if name != "fused":
                selector.version = name  # Kept answers go by it, and no unsaved artifact has one.
                return [Arm(name, selector, rules)]
            own = replace(rules, encoding=Encoding(encoding or rules.encoding))
            return [
                Arm(f"{name}, from {chance}", selector, replace(own, min_probability=chance))
                for chance in chances or [rules.min_probability]
            ]

        def ask(arm: Arm, some: list[Question]) -> list[ModelAnswer]:
            if arm is whole:
                _warm(url, tools, kept / "all-tools.cache")
            return tried(asking, [arm], some, answers, progress)[1][0].warm

        def trial(arm: Arm) -> Trial:
            has_levels = arm.name == "less-is-more"
            return Trial(arm, _in_levels(arm, whole, due, ask) if has_levels else ask(arm, due), [])

        due = questions(asked, tools, steps, 0)
        trials = [trial(arm) for name in _ARMS if name in names for arm in arms_of(name)]
        report = model_report(file.stem, due, trials, None, None)
    for table in model_tables(report):
        print_table(table.header, table.rows)


if __name__ == "__main__":
    main()
