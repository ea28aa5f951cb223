"""Plays the many users' property test for a given time, on SQLite and on emulated DynamoDB."""

import os
import sys
import time
from collections import Counter
from contextlib import redirect_stderr, redirect_stdout
from itertools import count
from pathlib import Path
from unittest.mock import patch

import click

from benchmarks.loopback import scratch_folder
from benchmarks.scoring import print_table
from tests.support.emulator import run_ministack
from tests.support.environment import CLOSED_PORT_URL
from tests.support.worlds import OTHER_CARRIERS, SERVICES, world
from toolmask import Selector

_MOVES, _SHARE_ON_DYNAMODB = 100, 4


@click.command()
@click.option("--minutes", default=30.0, show_default=True)
@click.option("--seed", "first_seed", default=1000, show_default=True)
def main(minutes: float, first_seed: int) -> None:
    totals, failures = Counter[str](), list[str]()
    kinds = [*((upstream, None) for upstream in SERVICES), *OTHER_CARRIERS]
    with (
        scratch_folder() as folder,
        run_ministack(folder, sys.executable, CLOSED_PORT_URL) as emulator,
        patch("toolmask.loader.Selector", return_value=Selector()),
        Path(os.devnull).open("w") as log,
        redirect_stdout(log),
        redirect_stderr(log),
    ):
        end = time.monotonic() + 60 * minutes
        for seed in count(first_seed):
            if time.monotonic() > end:
                break
            upstream, carrier = kinds[seed % len(kinds)]
            store = None if seed // len(kinds) % _SHARE_ON_DYNAMODB else emulator
            with world(seed, upstream, store, carrier) as played:
                try:
                    played.play(_MOVES)
                except AssertionError as error:
                    failures.append(str(error))
            totals += played.checked
            totals += Counter(worlds=1, moves=len(played.log), steps=played.steps)
    print(*failures, sep="\n\n")
    print_table(["Count of", "Number"], [*totals.items(), ("failures", len(failures))])
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
