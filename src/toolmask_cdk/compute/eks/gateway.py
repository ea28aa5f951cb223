"""The gateway's own Kubernetes objects."""

from collections.abc import Mapping, Sequence

from toolmask.core.json_data import Json
from toolmask_cdk.compute.containers import CPU_TARGET_PERCENT, MEMORY_MIB, python_command
from toolmask_cdk.compute.eks.manifests import (
    ORDINARY_USER,
    manifest,
    namespace,
    pod_template,
    resources,
    selector,
)
from toolmask_cdk.compute.network import PORT
from toolmask_cdk.container_config import Night

GATEWAY, _NIGHT = "toolmask", "night"
XRAY_PORT = 2000
_MILLICORES = 800  # Two fit on a node of two cores. There is no limit, so each can use a whole one.
_DEREGISTER_SECONDS = 20


def way_in(target_group: str, balancer_subnets: Sequence[str]) -> list[Json]:
    binding = {
        "targetGroupARN": target_group,
        "targetType": "ip",
        "serviceRef": {"name": GATEWAY, "port": PORT},
    }
    # The gateway asks for no key, so other pods must not reach it.
    only_the_balancer = {
        "podSelector": {},
        "policyTypes": ["Ingress"],
        "ingress": [
            {
                "from": [{"ipBlock": {"cidr": cidr}} for cidr in balancer_subnets],
                "ports": [{"port": PORT}],
            }
        ],
    }
    enforced = {"enable-network-policy-controller": "true"}
    service = {"selector": {"app": GATEWAY}, "ports": [{"port": PORT}]}
    return [
        manifest("ConfigMap", "amazon-vpc-cni", "kube-system", data=enforced),
        *namespace(
            GATEWAY, "restricted", {"eks.amazonaws.com/pod-readiness-gate-inject": "enabled"}
        ),
        _own("NetworkPolicy", only_the_balancer),
        _own("Service", service),
        _own("TargetGroupBinding", binding),
    ]


def deployment(
    image: str, command: Sequence[str], variables: Mapping[str, str], stream_seconds: int
) -> Json:
    probe = {"httpGet": {"path": "/health", "port": PORT}, "timeoutSeconds": 9}
    container = {
        "name": "gateway",
        "image": image,
        "command": [*command],
        "env": [
            *({"name": name, "value": value} for name, value in variables.items()),
            {"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}},
            {"name": "AWS_XRAY_DAEMON_ADDRESS", "value": f"$(NODE):{XRAY_PORT}"},
        ],
        "ports": [{"containerPort": PORT}],
        "resources": resources(_MILLICORES, MEMORY_MIB // 2, MEMORY_MIB),
        "startupProbe": probe | {"periodSeconds": 2, "failureThreshold": 90},
        "readinessProbe": probe | {"failureThreshold": 5},
        "livenessProbe": probe | {"failureThreshold": 12},
        # The load balancer goes on sending requests for a moment.
        "lifecycle": {"preStop": {"sleep": {"seconds": _DEREGISTER_SECONDS}}},
        "securityContext": ORDINARY_USER,
        "volumeMounts": [{"name": "code", "mountPath": "/tmp"}],
    }
    across_zones = {
        "topologyKey": "topology.kubernetes.io/zone",
        "maxSkew": 1,
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": selector(GATEWAY),
    }
    template = pod_template(
        GATEWAY,
        containers=[container],
        volumes=[{"name": "code", "emptyDir": {}}],
        topologySpreadConstraints=[across_zones],
        terminationGracePeriodSeconds=_DEREGISTER_SECONDS + stream_seconds,
    )
    # No count of replicas, or each deploy would set the autoscaler's choice back.
    rollout = {"rollingUpdate": {"maxUnavailable": 0}}
    return _own(
        "Deployment", {"selector": selector(GATEWAY), "strategy": rollout, "template": template}
    )


def scaling(fewest: int, most: int) -> list[Json]:
    target = {"type": "AverageValue", "averageValue": f"{10 * CPU_TARGET_PERCENT}m"}
    autoscaler = {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": GATEWAY},
        "minReplicas": fewest,
        "maxReplicas": most,
        "metrics": [{"type": "Resource", "resource": {"name": "cpu", "target": target}}],
    }
    budget = {
        "selector": selector(GATEWAY),
        "maxUnavailable": 1,
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
    }
    return [_own("HorizontalPodAutoscaler", autoscaler), _own("PodDisruptionBudget", budget)]


def night_shift(image: str, night: Night, fewest: int, most: int) -> list[Json]:
    """Down to one pod, not none: an agent that runs at night still gets its answers."""
    kind = "horizontalpodautoscalers"
    rule = {
        "apiGroups": ["autoscaling"],
        "resources": [kind],
        "resourceNames": [GATEWAY],
        "verbs": ["patch"],
    }

    def job(name: str, hour: int, *bounds: int) -> Json:
        path = f"/apis/autoscaling/v2/namespaces/{GATEWAY}/{kind}/{GATEWAY}"
        container = {
            "name": name,
            "image": image,
            "command": python_command("scale.py", path, *map(str, bounds)),
            "resources": resources(10, 32, 128),
            "securityContext": ORDINARY_USER,
        }
        template = pod_template(_NIGHT, containers=[container], restartPolicy="OnFailure")
        spec = {
            "schedule": f"0 {hour} * * *",
            "timeZone": night.zone,
            "concurrencyPolicy": "Replace",
            "jobTemplate": {"spec": {"template": template}},
        }
        return manifest("CronJob", name, GATEWAY, spec=spec)

    return [
        manifest("ServiceAccount", _NIGHT, GATEWAY),
        manifest("Role", _NIGHT, GATEWAY, rules=[rule]),
        manifest(
            "RoleBinding",
            _NIGHT,
            GATEWAY,
            roleRef={"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": _NIGHT},
            subjects=[{"kind": "ServiceAccount", "name": _NIGHT, "namespace": GATEWAY}],
        ),
        job("evening", night.start, 1, 1),
        job("morning", night.end, fewest, most),
    ]


def _own(kind: str, spec: Mapping[str, object]) -> Json:
    return manifest(kind, GATEWAY, GATEWAY, spec=spec)
