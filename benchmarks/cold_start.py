"""The shipped bundle from process start to first answer, beside a bare encoder; and its memory."""

import json
import os
import platform
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median

import click
import httpx2

from benchmarks.data import ROOT
from benchmarks.loopback import peak_mib, scratch_folder
from benchmarks.scoring import print_table
from tests.support.emulator import create_table, run_ministack
from tests.support.environment import pointed_at
from tests.support.logs import invoke
from tests.support.processes import free_port
from tests.support.samples import MODEL, REFUND, TOOLS, TOOLS_FILE, user
from tests.support.standins import BedrockStandIn
from toolmask.aws import aws_client
from toolmask.core.json_data import Json
from toolmask.core.release import Release
from toolmask.selection.artifact import read_artifact
from toolmask.selection.encoder_files import BUNDLED_PACKAGE, MODEL_FILE, TOKENIZER_FILE
from toolmask.stores.releases import Releases
from toolmask.stores.s3 import S3
from toolmask_cdk.bundle import LAMBDA_PYTHON, Bundle, Target, build, find_python

_BARE = f"""
import sys, numpy, onnxruntime, tokenizers
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = options.inter_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[1] + "/{MODEL_FILE}", options)
tokenizer = tokenizers.Tokenizer.from_file(sys.argv[1] + "/{TOKENIZER_FILE}")
tokenizer.padding = None
ids = numpy.array([tokenizer.compile().encode({REFUND!r}).ids], "i8")
inputs = dict(input_ids=ids, attention_mask=ids * 0 + 1, token_type_ids=ids * 0)
print(session.run(None, inputs)[0][0].mean(axis=0).shape, flush=True)
"""
_LIBRARIES = (
    "import boto3, httpcore2, httpx2, starlette.applications, uvicorn\n"
    "import aws_lambda_powertools, cryptography.hazmat.primitives.ciphers.aead, msgspec\n"
)
_REQUEST = {"model": MODEL, "messages": [user(REFUND)], "tools": TOOLS}
_LAMBDA_BODY_BYTES = 6 * 2**20


class Machine:
    """Runs the bundle as Lambda would: its `python3` sees the layer's packages and no others."""

    def __init__(self, bundle: Bundle, interpreter: str, scratch: Path, cores: set[int]) -> None:
        python = scratch / "python3"
        python.write_text(f'#!/bin/sh\nexec {interpreter} -S -B "$@"\n')
        python.chmod(0o755)
        self._bundle, self._python, self._cores = bundle, python, cores
        self._environment = os.environ | {
            "AWS_XRAY_DAEMON_ADDRESS": "127.0.0.1:1",
            "LAMBDA_TASK_ROOT": str(bundle.function),
            "PATH": f"{scratch}:/usr/bin:/bin",
            "PYTHONPATH": str(bundle.layer / "python"),
            "TOOLMASK_CLOUDWATCH": "benchmark",
            "TOOLMASK_CONTROL": "0",
        }

    def bare_seconds(self, imports: str = "") -> float:
        started, encoder = time.perf_counter(), self._bundle.layer / "python" / BUNDLED_PACKAGE
        with self._process(
            [self._python, "-c", imports + _BARE, encoder], {}, subprocess.PIPE
        ) as process:
            assert process.stdout and process.stdout.readline().strip() == b"(384,)"
            return time.perf_counter() - started

    def first_answer(self, variables: dict[str, str], later: list[Json]) -> tuple[float, float]:
        """Its seconds, and the peak MiB once the `later` requests are answered too."""
        port = free_port()
        url, script = (
            f"http://127.0.0.1:{port}/v1/chat/completions",
            self._bundle.function / "run.sh",
        )
        with httpx2.Client(timeout=120) as http:
            content, started = json.dumps(_REQUEST), time.perf_counter()
            with self._process([script], variables | {"AWS_LWA_PORT": str(port)}) as process:
                _wait_for(port)
                answer = http.post(url, content=content).raise_for_status()
                seconds = time.perf_counter() - started
                assert answer.headers["x-toolmask-reason"] == "appended", answer.headers
                for body in later:
                    http.post(url, json=body).raise_for_status()
                return seconds, peak_mib(process.pid)

    @contextmanager
    def _process(
        self, command: list[str | Path], variables: dict[str, str], output: int = subprocess.DEVNULL
    ) -> Iterator["subprocess.Popen[bytes]"]:
        with subprocess.Popen(
            command,
            env=self._environment | variables,
            stdout=output,
            stderr=subprocess.DEVNULL,
            preexec_fn=lambda: os.sched_setaffinity(0, self._cores),
        ) as process:
            try:
                yield process
            finally:
                process.kill()


def _wait_for(port: int) -> None:
    for _ in range(12_000):
        with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.005)
    raise click.ClickException("the bundle did not start")


def published(scratch: Path, name: str, *options: object) -> str:
    """The URL of a release whose artifact was trained on the examples."""
    logs, out = ROOT / "examples/conversations.jsonl", scratch / name
    invoke("train", logs, "--tools", TOOLS_FILE, "--out", out, *options)
    aws_client("s3").create_bucket(Bucket=name)
    releases, version = Releases(f"s3://{name}/r", S3()), read_artifact(out).version
    releases.upload(out, version)
    releases.change(lambda _: Release((version,)))
    return f"s3://{name}/r"


@click.command(help=__doc__)
@click.option("--runs", default=21, show_default=True)
@click.option("--encoder", "encoders", multiple=True, help="An exported encoder to measure too.")
@click.option("--cores", default=2, show_default=True, help="For the bundle and the script alike.")
def main(runs: int, cores: int, encoders: tuple[str, ...]) -> None:
    if not (interpreter := find_python(LAMBDA_PYTHON)):
        raise click.ClickException(f"this needs Python {LAMBDA_PYTHON}, as on Lambda")
    bundle, rows = build(Target.aws_lambda(platform.machine())), []
    longest = _REQUEST | {"messages": [user(f"{REFUND}. " * (_LAMBDA_BODY_BYTES // len(REFUND)))]}
    traffic = [_REQUEST | {"messages": [user(f"{REFUND} {n}")]} for n in range(200)] + [longest]
    with (
        scratch_folder() as scratch,
        BedrockStandIn() as model,
        run_ministack(scratch, sys.executable, model.url) as emulator,
    ):
        model.strict = False
        os.environ.update(pointed_at(emulator), AWS_ENDPOINT_URL_BEDROCK_RUNTIME=model.url)
        machine = Machine(bundle, interpreter, scratch, {*sorted(os.sched_getaffinity(0))[-cores:]})
        cases = {"A published artifact": published(scratch, "default")}
        cases["Nothing published: 110 tools to embed"] = "s3://default/none"
        for number, encoder in enumerate(encoders):
            cases[f"Published with {encoder}"] = published(
                scratch, f"own{number}", "--encoder", encoder
            )
        for title, url in cases.items():

            def start(later: list[Json], url: str = url) -> tuple[float, float]:
                table = create_table(emulator, ("id", "S"), ("step", "N")).name
                return machine.first_answer(
                    {"TOOLMASK_RELEASES": url, "TOOLMASK_TABLE": table}, later
                )

            peak = start(traffic)[1]
            rounds = [
                (start([])[0], machine.bare_seconds(), machine.bare_seconds(_LIBRARIES))
                for _ in range(runs)
            ]
            ours, bare, libraries = (median(column) for column in zip(*rounds, strict=True))
            times = f"{ours:.2f} s", f"{bare:.2f} s", f"{ours / bare:.2f}", f"{libraries:.2f} s"
            rows.append([title, *times, f"{peak:.0f} MiB"])
    header = "Case", "First answer", "Bare script", "Ratio", "With the libraries", "Peak memory"
    print_table(header, rows)


if __name__ == "__main__":
    main()
