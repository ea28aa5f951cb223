"""The nodes that Karpenter may start."""

from collections.abc import Sequence

from toolmask.core.json_data import Json
from toolmask_cdk.compute.eks.manifests import POOL, manifest


def node_class(role: str, subnets: Sequence[str], group: str, tags: dict[str, str]) -> Json:
    """Our own, because the default one's nodes would lack the tag that the budget follows."""
    spec = {
        "role": role,
        "subnetSelectorTerms": [{"id": subnet} for subnet in subnets],
        "securityGroupSelectorTerms": [{"id": group}],
        "ephemeralStorage": {"size": "20Gi"},
        "tags": tags,
    }
    return manifest("NodeClass", POOL, spec=spec)


def node_pool(on_arm: bool, most_replicas: int) -> Json:
    requirements = [
        ("kubernetes.io/arch", "In", ["arm64" if on_arm else "amd64"]),
        # Given both, Karpenter takes Spot, and on-demand only when there is none.
        ("karpenter.sh/capacity-type", "In", ["spot", "on-demand"]),
        ("eks.amazonaws.com/instance-category", "In", ["c", "m", "r"]),
        ("eks.amazonaws.com/instance-generation", "Gt", ["5"]),
        ("eks.amazonaws.com/instance-cpu", "In", ["2", "4", "8"]),
    ]
    node = {
        "nodeClassRef": {"group": "eks.amazonaws.com", "kind": "NodeClass", "name": POOL},
        "requirements": [{"key": k, "operator": o, "values": v} for k, o, v in requirements],
    }
    spec = {
        "weight": 50,  # Ahead of the built-in pool, which is on-demand.
        "template": {"spec": node},
        "limits": {"cpu": str(2 * most_replicas + 8)},  # With room for a rollout.
        "disruption": {"consolidationPolicy": "WhenEmptyOrUnderutilized", "consolidateAfter": "5m"},
    }
    return manifest("NodePool", POOL, spec=spec)
