"""Sends a record to X-Ray, through its SDK."""

import os
import re
import time
from functools import cached_property
from typing import Any

from toolmask.core.record import AwsCall, Record

_ANNOTATIONS = (
    *("request_id", "route", "model", "key_name", "policy", "reason", "method", "history_length"),
    *("offered", "shown", "fallback", "fallback_level", "confidence", "cost_usd"),
    *("carrier", "tools_loaded", "recoveries", "carrier_fallback", "thinking_dropped"),
)
_VALUE = re.compile(r"[0-9a-fA-F-]{1,35}")
_MOST_CALLS = 100  # A segment must fit in one datagram.


class XRay:
    """The SDK is slow to import, so that waits until a first request has had its model call."""

    @cached_property
    def _emitter(self) -> Any:
        from aws_xray_sdk.core.emitters.udp_emitter import UDPEmitter

        return UDPEmitter()

    def send(self, record: Record) -> None:
        trace = trace_context(record)
        if "Root" not in trace or trace.get("Sampled") == "0":
            return
        from aws_xray_sdk.core.models.facade_segment import FacadeSegment
        from aws_xray_sdk.core.models.segment import Segment
        from aws_xray_sdk.core.models.subsegment import Subsegment

        if "Parent" in trace:
            root = FacadeSegment("facade", trace["Parent"], trace["Root"], True)
            root.add_subsegment(whole := Subsegment("toolmask", "local", root))
        else:
            root = whole = Segment("toolmask", traceid=trace["Root"])

        times = [(whole, record.trace.started_at, time.time())]

        def child(parent: Any, name: str, namespace: str, start: float, end: float) -> Any:
            parent.add_subsegment(span := Subsegment(name, namespace, root))
            times.append((span, start, end))
            return span

        spans = {
            name: child(whole, name, "local", *span) for name, span in record.trace.spans.items()
        }
        for call in record.trace.aws_calls[:_MOST_CALLS]:
            parent = spans.get("model", whole) if call.is_model else whole
            _describe(child(parent, call.service, "aws", call.start, call.end), call)
        fields = record.fields() | {"miss": bool(record.loop.missed or record.loop.recoveries)}
        for name in (*filter(fields.__contains__, _ANNOTATIONS), "miss"):
            whole.put_annotation(name, fields[name])
        whole.put_http_meta("status", record.status)
        for (
            span,
            start,
            end,
        ) in times:  # Last, since the SDK lets nothing change one that has ended.
            span.start_time, span.end_time, span.in_progress = start, end, False
        self._emitter.send_entity(whole)


def _describe(span: Any, call: AwsCall) -> None:
    span.set_aws({"operation": call.operation, **call.resource})
    if call.status:
        span.put_http_meta("status", call.status)
    else:
        span.add_fault_flag()


def trace_context(record: Record) -> dict[str, str]:
    """The web adapter passes Lambda's context as a header; a plain handler may have only this."""
    header = record.trace.header or os.environ.get("_X_AMZN_TRACE_ID", "")
    parts = (part.strip().partition("=") for part in header.split(";"))
    return {name: value for name, _, value in parts if _VALUE.fullmatch(value)}
