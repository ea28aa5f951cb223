"""On each node, what Lambda does by itself: takes the gateway's log and traces to CloudWatch."""

from collections.abc import Sequence

from toolmask.core.json_data import Json
from toolmask_cdk.compute.eks.gateway import GATEWAY, XRAY_PORT
from toolmask_cdk.compute.eks.manifests import (
    NO_PRIVILEGES,
    ORDINARY_USER,
    manifest,
    namespace,
    pod_template,
    resources,
    selector,
)

TELEMETRY = "toolmask-telemetry"


def telemetry(
    fluent_bit: str, xray: str, xray_arguments: Sequence[str], region: str, log_group: str
) -> list[Json]:
    source = {
        "path": f"/var/log/containers/*_{GATEWAY}_*.log",
        "multiline.parser": "cri",
        "db": "/state/positions.db",
        "read_from_head": "true",
        "refresh_interval": "5",
        "skip_long_lines": "true",
        "mem_buf_limit": "50MB",
    }
    sink = {
        "match": "*",
        "region": region,
        "log_group_name": log_group,
        "log_stream_prefix": "pod.",
        "log_key": "log",  # Each line as it was written: the metrics and queries read that.
        "retry_limit": "10",
    }
    logs = {
        "name": "logs",
        "image": fluent_bit,
        "command": [
            *("/fluent-bit/bin/fluent-bit", "--input", "tail", "--tag", "*"),
            *_properties(source),
            *("--output", "cloudwatch_logs"),
            *_properties(sink),
        ],
        "resources": resources(50, 64, 256),
        "securityContext": NO_PRIVILEGES,  # As root, which owns the node's log files.
        "volumeMounts": [
            {"name": "logs", "mountPath": "/var/log", "readOnly": True},
            {"name": "state", "mountPath": "/state"},
        ],
    }
    traces = {
        "name": "xray",
        "image": xray,
        "args": [*xray_arguments, "--bind", f"0.0.0.0:{XRAY_PORT}"],
        "ports": [{"containerPort": XRAY_PORT, "hostPort": XRAY_PORT, "protocol": "UDP"}],
        "resources": resources(10, 32, 256),
        "securityContext": ORDINARY_USER,
    }
    template = pod_template(
        TELEMETRY,
        containers=[logs, traces],
        volumes=[
            {"name": "logs", "hostPath": {"path": "/var/log"}},
            {"name": "state", "emptyDir": {}},
        ],
    )
    spec = {"selector": selector(TELEMETRY), "template": template}
    return [
        *namespace(TELEMETRY, "privileged"),  # For the node's folder and port.
        manifest("DaemonSet", TELEMETRY, TELEMETRY, spec=spec),
    ]


def _properties(settings: dict[str, str]) -> list[str]:
    return [part for name, value in settings.items() for part in ("--prop", f"{name}={value}")]
