"""Writes each request's record as one line of JSON."""

import sys

from toolmask.core.json_data import compact_json
from toolmask.core.record import Record


def emit(record: Record) -> None:
    sys.stdout.write(compact_json(record.fields()) + "\n")
    sys.stdout.flush()
