"""The gateway as a Fargate service."""

from aws_cdk import Duration
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_ecs as ecs

from toolmask_cdk.compute.base import Backend
from toolmask_cdk.compute.containers import (
    CPU_TARGET_PERCENT,
    MEMORY_MIB,
    PYTHON_IMAGE,
    USER,
    XRAY_IMAGE,
    Containers,
)
from toolmask_cdk.compute.network import PORT
from toolmask_cdk.waivers import waive
from toolmask_cdk.workload import allow_tracing, policy_of, service_role

_LONGEST_STOP = Duration.seconds(120)


class Fargate(Containers):
    service = "ecs-tasks"

    def launch(self) -> Backend:
        fewest, most = self.settings.replicas
        cluster = ecs.Cluster(
            self, "Cluster", vpc=self.network.vpc, enable_fargate_capacity_providers=True
        )
        waive(cluster, "ECS4", "The gateway emits its own metrics; these would cost more.")
        group = self.network.group("ReplicaGroup")
        group.add_egress_rule(ec2.Peer.any_ipv4(), ec2.Port.HTTPS, "AWS services and images")
        service = ecs.FargateService(
            self,
            "Service",
            cluster=cluster,
            task_definition=self._task(),
            vpc_subnets=self.network.replicas,
            security_groups=[group],
            # No desired count, or each deploy would set the autoscaler's choice back.
            capacity_provider_strategies=[
                ecs.CapacityProviderStrategy(capacity_provider="FARGATE", base=fewest, weight=0),
                ecs.CapacityProviderStrategy(capacity_provider="FARGATE_SPOT", weight=1),
            ],
            availability_zone_rebalancing=ecs.AvailabilityZoneRebalancing.ENABLED,
            circuit_breaker=ecs.DeploymentCircuitBreaker(enable=True, rollback=True),
            min_healthy_percent=100,
            max_healthy_percent=200,
            health_check_grace_period=Duration.minutes(2),
            propagate_tags=ecs.PropagatedTagSource.SERVICE,  # Or the budget would miss the tasks.
        )
        service.attach_to_application_target_group(self.network.targets)
        service.node.add_dependency(cluster, self.network.vpc, *self.gateway.needs)
        scaling = service.auto_scale_task_count(min_capacity=fewest, max_capacity=most)
        scaling.scale_on_cpu_utilization(
            "Cpu",
            target_utilization_percent=CPU_TARGET_PERCENT,
            scale_out_cooldown=Duration.minutes(1),
        )
        return self.backend(group, service, cluster.cluster_name)

    def _task(self) -> ecs.FargateTaskDefinition:
        kinds, starter = ecs.CpuArchitecture, service_role(self, "StartRole", self.service)
        task = ecs.FargateTaskDefinition(
            self,
            "Task",
            cpu=1024,  # One process can use no more.
            memory_limit_mib=MEMORY_MIB,
            runtime_platform=ecs.RuntimePlatform(
                cpu_architecture=kinds.ARM64 if self.on_arm else kinds.X86_64,
                operating_system_family=ecs.OperatingSystemFamily.LINUX,
            ),
            task_role=self.gateway.role,
            execution_role=starter,
        )
        waive(task, "ECS2", "None of the variables is a secret.")
        logging = ecs.LogDrivers.aws_logs(
            stream_prefix="task",
            log_group=self.gateway.logs,
            mode=ecs.AwsLogDriverMode.NON_BLOCKING,
        )
        task.add_container(
            "gateway",
            image=self._image(PYTHON_IMAGE),
            entry_point=self.command[:2],
            command=self.command[2:],
            environment=self.gateway.variables,
            user=str(USER),
            port_mappings=[ecs.PortMapping(container_port=PORT)],
            stop_timeout=_LONGEST_STOP,
            logging=logging,
        )
        allow_tracing(self.gateway.role)
        task.add_container(
            "xray",
            image=self._image(XRAY_IMAGE),
            command=self.xray_arguments,
            essential=False,
            logging=logging,
        )
        if self.settings.ecr_prefix:
            waive(policy_of(starter), "IAM5[Resource::*]", "ECR's log-in has no resources.")
        return task

    def _image(self, image: str) -> ecs.ContainerImage:
        if copy := self.copy_of(image):
            return ecs.ContainerImage.from_ecr_repository(copy, image.partition(":")[2])
        return ecs.ContainerImage.from_registry(image)
