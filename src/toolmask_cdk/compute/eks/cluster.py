"""The cluster, its roles, and the order in which things are applied to it."""

from typing import cast

from aws_cdk import Tags
from aws_cdk import aws_eks_v2 as eks
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from aws_cdk.aws_eks import CfnPodIdentityAssociation
from aws_cdk.lambda_layer_kubectl_v36 import KubectlV36Layer
from constructs import IConstruct

from toolmask.core.json_data import Json
from toolmask.core.stack_names import COST_TAG
from toolmask_cdk.compute.base import Backend
from toolmask_cdk.compute.containers import (
    DRAIN,
    FLUENT_BIT_IMAGE,
    PYTHON_IMAGE,
    XRAY_IMAGE,
    Containers,
)
from toolmask_cdk.compute.eks import gateway
from toolmask_cdk.compute.eks.nodes import node_class, node_pool
from toolmask_cdk.compute.eks.telemetry import TELEMETRY, telemetry
from toolmask_cdk.waivers import waive, waive_managed_policies, waive_wildcard
from toolmask_cdk.workload import allow_tracing, policy_of, service_role

_CLUSTER_TAG = "eks:eks-cluster-name"
_NODE_POLICIES = ("AmazonEKSWorkerNodeMinimalPolicy", "AmazonEC2ContainerRegistryPullOnly")
_TAGGED_AT_CREATION = (
    *("CreateFleet", "CreateLaunchTemplate", "CreateNetworkInterface"),
    *("CreateVolume", "RunInstances"),
)


class Eks(Containers):
    service = "pods.eks"

    def launch(self) -> Backend:
        self._name, network = self.config.name, self.network
        nodes = self._cluster_with_nodes()
        metrics = eks.Addon(self, "Metrics", cluster=self._cluster, addon_name="metrics-server")
        metrics.node.add_dependency(nodes)  # Or it would start an on-demand node of its own.

        # Auto Mode registers pods only with a target group that has this tag.
        Tags.of(network.targets).add(_CLUSTER_TAG, self._name)
        inner = [subnet.ipv4_cidr_block for subnet in network.subnets(network.inner)]
        manifests = gateway.way_in(network.targets.target_group_arn, inner)
        way_in = self._apply("WayIn", manifests, nodes, network.listener)

        image, seconds = self._image(PYTHON_IMAGE), int(DRAIN.to_seconds())
        manifests = [
            gateway.deployment(image, self.command, self.gateway.variables, seconds),
            *gateway.scaling(*self.settings.replicas),
        ]
        if night := self.settings.night:
            manifests += gateway.night_shift(image, night, *self.settings.replicas)
        # A pod gets its identity, and its wait for the load balancer, only as it is made.
        identity = self._identity(self.gateway.role, gateway.GATEWAY)
        after = way_in, identity, self._telemetry(), *self.gateway.needs
        pods = self._apply("Pods", manifests, *after)
        return self.backend(self._cluster.cluster_security_group, pods, self._name)

    def _cluster_with_nodes(self) -> IConstruct:
        vpc, node_role = self.network.vpc, service_role(self, "NodeRole", "ec2")
        for name in _NODE_POLICIES:
            node_role.add_managed_policy(iam.ManagedPolicy.from_aws_managed_policy_name(name))
        cluster = eks.Cluster(
            self,
            "Cluster",
            cluster_name=self._name,
            version=eks.KubernetesVersion.V1_36,
            vpc=vpc,
            vpc_subnets=[self.network.replicas],
            endpoint_access=eks.EndpointAccess.PRIVATE,
            # With one built-in pool, EKS admits the nodes' role by itself.
            compute=eks.ComputeConfig(node_pools=["system"], node_role=node_role),
            kubectl_provider_options=eks.KubectlProviderOptions(
                kubectl_layer=KubectlV36Layer(self, "Kubectl")
            ),
        )
        cluster.node.add_dependency(vpc)
        self._cluster = cast(eks.ICluster, cluster)
        cluster.role.add_to_principal_policy(
            iam.PolicyStatement(
                actions=[f"ec2:{action}" for action in _TAGGED_AT_CREATION],
                resources=["*"],
                conditions={"StringEquals": {f"aws:RequestTag/{_CLUSTER_TAG}": self._name}},
            )
        )
        reason = "AWS's own policy allows the same, but with no tags of ours."
        waive(policy_of(cluster.role), "IAM5[Resource::*]", reason)
        _waive_what_cdk_made(cluster, node_role)
        subnets = [subnet.subnet_id for subnet in self.network.subnets(self.network.replicas)]
        group, tags = cluster.cluster_security_group_id, {COST_TAG: self._name}
        manifests = [
            node_class(node_role.role_name, subnets, group, tags),
            node_pool(self.on_arm, self.settings.replicas[1]),
        ]
        return self._apply("Nodes", manifests, cluster.role)

    def _telemetry(self) -> IConstruct:
        role, logs = service_role(self, "TelemetryRole", self.service), self.gateway.logs
        logs.grant_write(role)
        allow_tracing(role)
        images = self._image(FLUENT_BIT_IMAGE), self._image(XRAY_IMAGE)
        manifests = telemetry(*images, self.xray_arguments, self.region, logs.log_group_name)
        return self._apply("Telemetry", manifests, self._identity(role, TELEMETRY))

    def _apply(self, name: str, manifests: list[Json], *after: IConstruct) -> IConstruct:
        applied = eks.KubernetesManifest(
            self, name, cluster=self._cluster, manifest=manifests, overwrite=True
        )
        applied.node.add_dependency(*after)
        return applied

    def _identity(self, role: iam.Role, name: str) -> IConstruct:
        """Makes the role of the service account `name`, in the namespace of that name."""
        association = CfnPodIdentityAssociation(
            self,
            f"Identity-{name}",
            cluster_name=self._cluster.cluster_name,
            namespace=name,
            service_account=name,
            role_arn=role.role_arn,
        )
        association.node.add_dependency(policy_of(role))
        return association

    def _image(self, image: str) -> str:
        copy = self.copy_of(image)
        return copy.repository_uri_for_tag(image.partition(":")[2]) if copy else image


def _waive_what_cdk_made(cluster: eks.Cluster, node_role: iam.Role) -> None:
    for role in (cluster.role, node_role):
        waive_managed_policies(role, "Auto Mode needs these, and AWS keeps them up with it.")
    kubectl, reason = cluster.node.find_child("KubectlProvider"), "CDK's own, to apply manifests."
    handler = kubectl.node.find_child("Handler")
    assert isinstance(handler, lambda_.Function)
    waive_managed_policies(kubectl, reason)
    waive(handler, "L1", reason)
    waive_wildcard(kubectl.node.find_child("Provider"), f"{handler.function_arn}:*", reason)
