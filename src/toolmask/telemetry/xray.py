"""Sends a record to X-Ray. All that knows of X-Ray is here.

It speaks the daemon's UDP protocol itself: the X-Ray SDK is in maintenance mode, and is slow to
import.
"""

import os
import re
import secrets
import socket
import time
from contextlib import suppress

from toolmask.core.json_data import Json, compact_json
from toolmask.core.record import Record

_ANNOTATIONS = (
    *("request_id", "route", "model", "key_name", "policy", "reason", "method", "history_length"),
    *("offered", "shown", "fallback", "fallback_level", "confidence", "cost_usd"),
    *("carrier", "tools_loaded", "recoveries", "carrier_fallback", "thinking_dropped"),
)
_HEADER = '{"format":"json","version":1}\n'
_VALUE = re.compile(r"[0-9a-fA-F-]{1,35}")


class XRay:
    def __init__(self) -> None:
        # Either "HOST:PORT", or "tcp:HOST:PORT udp:HOST:PORT".
        given = os.environ.get("AWS_XRAY_DAEMON_ADDRESS", "127.0.0.1:2000").split()
        address = next(a for a in given if not a.startswith("tcp:")).removeprefix("udp:")
        host, _, port = address.rpartition(":")
        self._daemon = host, int(port)
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.setblocking(False)

    def send(self, record: Record) -> None:
        trace = trace_context(record)
        if "Root" not in trace or trace.get("Sampled") == "0":
            return
        fields = record.fields()
        segment = _span("toolmask", record.started_at, time.time()) | {
            "trace_id": trace["Root"],
            "annotations": {name: fields[name] for name in _ANNOTATIONS if name in fields}
            | {"miss": bool(record.missed or record.recoveries)},
            "http": {"response": {"status": record.status}},
            "error": 400 <= record.status < 500,
            "throttle": record.status == 429,
            "fault": record.status >= 500,
            "subsegments": [_span(name, *times) for name, times in record.spans.items()],
        }
        if "Parent" in trace:
            segment |= {"type": "subsegment", "parent_id": trace["Parent"]}
        with suppress(OSError):
            self._socket.sendto((_HEADER + compact_json(segment)).encode(), self._daemon)


def trace_context(record: Record) -> dict[str, str]:
    """The web adapter passes Lambda's context as a header; a plain handler may have only this."""
    header = record.trace_header or os.environ.get("_X_AMZN_TRACE_ID", "")
    parts = (part.strip().partition("=") for part in header.split(";"))
    return {name: value for name, _, value in parts if _VALUE.fullmatch(value)}


def _span(name: str, start: float, end: float) -> Json:
    return {"name": name, "id": secrets.token_hex(8), "start_time": start, "end_time": end}
