"""Writes each request's record as one line of JSON."""

import sys
from dataclasses import asdict

from toolmask.core.json_data import compact_json
from toolmask.core.record import Record


def emit(record: Record) -> None:
    fields = {name: value for name, value in asdict(record).items() if value is not None}
    # Flushed now, because Lambda freezes the process after the answer.
    sys.stdout.write(compact_json(fields) + "\n")
    sys.stdout.flush()
