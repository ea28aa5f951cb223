"""SmolLM2-1.7B on bfcl-multi-turn, through the gateway's code with the edge's defaults."""

import random
import shutil
from dataclasses import replace
from pathlib import Path

import click

from benchmarks.data import ROOT, data_argument
from benchmarks.loopback import conversations, scratch_folder, tools_of
from benchmarks.scoring import print_table
from benchmarks.smollm2 import llama_server, model_file
from toolmask import Selector
from toolmask.cli.logs import progress
from toolmask.core.json_data import Json
from toolmask.core.logged import Logged
from toolmask.evaluation.answers import Answers
from toolmask.evaluation.arms import ALL_TOOLS, Arm
from toolmask.evaluation.asker import Asking, ask
from toolmask.evaluation.questions import questions
from toolmask.evaluation.tables import model_tables
from toolmask.policy.hints import Demonstrations
from toolmask.policy.rules import Encoding, Policy
from toolmask.protocols.logged import read_exchange
from toolmask.protocols.tools import read_tools
from toolmask.selection.encoder import Encoder
from toolmask.selection.encoder_files import locate_encoder
from toolmask.settings import Settings
from toolmask.training.train import train

_REQUEST = {"parallel_tool_calls": False, "chat_template_kwargs": {"must_call": True}}
_SERVER = (
    *("--predict", "160", "--temp", "0"),
    # Most of a call's tokens repeat the prompt's, so drafting them shortens the run.
    *("--spec-type", "ngram-simple", "--spec-ngram-simple-size-n", "2"),
    *("--spec-ngram-simple-size-m", "5", "--spec-draft-n-max", "5"),
)
_HELD_OUT = 45


def bare_tool(tool: Json) -> Json:
    """Its name and own description, without the preamble that its whole API shares."""
    fields = tool["function"]
    description = fields["description"].rpartition("Tool description: ")[2]
    schema = {"type": "object", "properties": {}, "additionalProperties": False}
    return tool | {"function": fields | {"description": description, "parameters": schema}}


def bare_message(message: Json) -> Json:
    calls = [
        call | {"function": call["function"] | {"arguments": "{}"}}
        for call in message.get("tool_calls") or []
    ]
    return message | {"tool_calls": calls} if calls else message


def _logs(folder: Path, split: str, schemas: bool) -> list[Logged]:
    logs = (log if schemas else [*map(bare_message, log)] for log in conversations(folder, split))
    return [Logged(read_exchange(log, None)[0], split) for log in logs]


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
@click.option("--schemas/--no-schemas", default=True, help="Whether tools have their parameters.")
@click.option("--encoding", "encodings", type=click.Choice([*map(str, Encoding)]), multiple=True)
@click.option("--all-tools", is_flag=True, help="Also ask with all; they fit only with no schemas.")
@click.option("--threads", default=2)
@click.option("--port", default=18080, help="A run goes on from its last answer on the same one.")
def main(
    data: Path,
    llama: Path,
    steps: int,
    split: str,
    schemas: bool,
    encodings: tuple[str, ...],
    all_tools: bool,
    threads: int,
    port: int,
) -> None:
    folder, model = data / "bfcl-multi-turn", model_file("1.7B", "Q4_K_M", llama)
    tools = tools_of(folder) if schemas else [*map(bare_tool, tools_of(folder))]
    learned, asked = _logs(folder, "train", schemas), _logs(folder, split, schemas)
    if split == "train":
        random.Random(0).shuffle(learned)
        asked, learned = learned[:_HELD_OUT], learned[_HELD_OUT:]
    selector = Selector(artifact=train(learned, read_tools(tools), Encoder(locate_encoder())))
    (kept := ROOT / "build/real-model").mkdir(parents=True, exist_ok=True)
    with (
        scratch_folder(),
        llama_server(
            llama, model, kept / "log", *_SERVER, "--threads", str(threads), port=port
        ) as url,
    ):
        settings = Settings(upstream=url, edge=True)
        rules = settings.rules
        arms = [
            Arm(e, selector, replace(rules, encoding=Encoding(e)))
            for e in encodings or [rules.encoding]
        ]
        arms += [Arm(ALL_TOOLS, selector, replace(rules, policy=Policy.OBSERVE))] * all_tools
        asking = Asking(settings, None, _REQUEST, 0, Demonstrations())
        report = ask(
            asking,
            arms,
            questions(asked, tools, steps, 0),
            Answers(kept / "answers.jsonl"),
            progress,
        )
    for table in model_tables(report):
        print_table(table.header, table.rows)


if __name__ == "__main__":
    main()
