"""The parts that Kubernetes objects have in common."""

from toolmask.core.json_data import Json
from toolmask_cdk.compute.containers import USER

POOL = "toolmask"
_API_VERSIONS = {
    "CronJob": "batch/v1",
    "DaemonSet": "apps/v1",
    "Deployment": "apps/v1",
    "HorizontalPodAutoscaler": "autoscaling/v2",
    "NetworkPolicy": "networking.k8s.io/v1",
    "NodeClass": "eks.amazonaws.com/v1",
    "NodePool": "karpenter.sh/v1",
    "PodDisruptionBudget": "policy/v1",
    "Role": "rbac.authorization.k8s.io/v1",
    "RoleBinding": "rbac.authorization.k8s.io/v1",
    "TargetGroupBinding": "eks.amazonaws.com/v1",
}
NO_PRIVILEGES: Json = {
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "readOnlyRootFilesystem": True,
    "seccompProfile": {"type": "RuntimeDefault"},
}
ORDINARY_USER = NO_PRIVILEGES | {"runAsNonRoot": True, "runAsUser": USER}


def manifest(kind: str, name: str, namespace: str | None = None, **fields: object) -> Json:
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    version = _API_VERSIONS.get(kind, "v1")
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}


def namespace(name: str, security: str, labels: dict[str, str] | None = None) -> list[Json]:
    """Describes a namespace with a service account of the same name, for pod identity."""
    own = manifest("Namespace", name)
    own["metadata"]["labels"] = {"pod-security.kubernetes.io/enforce": security, **(labels or {})}
    return [own, manifest("ServiceAccount", name, name, automountServiceAccountToken=False)]


def selector(app: str) -> Json:
    return {"matchLabels": {"app": app}}


def pod_template(app: str, **spec: object) -> Json:
    return {
        "metadata": {"labels": {"app": app}},
        "spec": {
            "serviceAccountName": app,
            "nodeSelector": {"karpenter.sh/nodepool": POOL},
            "enableServiceLinks": False,  # Or a service would set TOOLMASK_PORT to a URL.
            **spec,
        },
    }


def resources(millicores: int, mib: int, most_mib: int) -> Json:
    return {
        "requests": {"cpu": f"{millicores}m", "memory": f"{mib}Mi"},
        "limits": {"memory": f"{most_mib}Mi"},
    }
