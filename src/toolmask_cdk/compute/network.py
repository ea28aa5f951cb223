"""The containers' VPC, and the private link that is the only way in."""

from aws_cdk import Duration, Stack
from aws_cdk import aws_apigatewayv2 as apigatewayv2
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_elasticloadbalancingv2 as elb
from constructs import Construct

from toolmask_cdk.compute.base import Placement
from toolmask_cdk.container_config import ContainerConfig
from toolmask_cdk.waivers import waive
from toolmask_cdk.workload import log_group

PORT = 8000
_REPLICAS = ec2.SubnetSelection(subnet_group_name="Replicas")
_INNER = ec2.SubnetSelection(subnet_group_name="Inner")
# Zone names differ between accounts, and may fall on one that lacks Graviton, EKS or VPC links.
_ZONE_IDS = {"us-east-1": ("use1-az2", "use1-az4"), "ap-northeast-1": ("apne1-az1", "apne1-az4")}


class Network(Construct):
    def __init__(
        self,
        scope: Construct,
        name: str,
        config: ContainerConfig,
        log_days: int,
        timeout: Duration,
        placement: Placement | None,
    ) -> None:
        super().__init__(scope, name)
        self.vpc = vpc = placement.vpc if placement else self._vpc(config, log_days)
        self.replicas, self.inner = (placement.subnets,) * 2 if placement else (_REPLICAS, _INNER)
        link_group, balancer_group = self.group("LinkGroup"), self.group("BalancerGroup")
        self.link = apigatewayv2.VpcLink(
            self, "Link", vpc=vpc, subnets=self.inner, security_groups=[link_group]
        )
        self.balancer = elb.ApplicationLoadBalancer(
            self,
            "Balancer",
            vpc=vpc,
            vpc_subnets=self.inner,
            internet_facing=False,
            security_group=balancer_group,
            idle_timeout=timeout,
            drop_invalid_header_fields=True,
        )
        waive(self.balancer, "ELB2", "The gateway logs each request.")
        self.targets = elb.ApplicationTargetGroup(
            self,
            "Targets",
            vpc=vpc,
            port=PORT,
            protocol=elb.ApplicationProtocol.HTTP,
            target_type=elb.TargetType.IP,
            deregistration_delay=timeout,  # An open stream may last that long.
            load_balancing_algorithm_type=(
                elb.TargetGroupLoadBalancingAlgorithmType.LEAST_OUTSTANDING_REQUESTS
            ),
            # Slow to give up on one: replacing a busy replica would only load the others.
            health_check=elb.HealthCheck(
                path="/health",
                interval=Duration.seconds(10),
                timeout=Duration.seconds(9),
                healthy_threshold_count=2,
                unhealthy_threshold_count=5,
            ),
        )
        self.listener = self.balancer.add_listener(
            "Listener", port=80, open=False, default_target_groups=[self.targets]
        )
        self.balancer.connections.allow_from(link_group, ec2.Port.HTTP)

    def subnets(self, chosen: ec2.SubnetSelection) -> list[ec2.ISubnet]:
        return self.vpc.select_subnets(
            availability_zones=chosen.availability_zones,
            one_per_az=chosen.one_per_az,
            subnet_filters=chosen.subnet_filters,
            subnet_group_name=chosen.subnet_group_name,
            subnets=chosen.subnets,
            subnet_type=chosen.subnet_type,
        ).subnets

    def group(self, name: str) -> ec2.SecurityGroup:
        """Makes a security group that lets nothing in or out."""
        return ec2.SecurityGroup(self, name, vpc=self.vpc, allow_all_outbound=False)

    def _vpc(self, config: ContainerConfig, log_days: int) -> ec2.Vpc:
        kinds = ec2.SubnetType
        vpc = ec2.Vpc(
            self,
            "Vpc",
            ip_addresses=ec2.IpAddresses.cidr(config.cidr),
            max_azs=2,
            nat_gateways=config.nat_gateways,
            subnet_configuration=[
                ec2.SubnetConfiguration(
                    name="Replicas", subnet_type=kinds.PRIVATE_WITH_EGRESS, cidr_mask=22
                ),
                ec2.SubnetConfiguration(
                    name="Inner", subnet_type=kinds.PRIVATE_ISOLATED, cidr_mask=24
                ),
                ec2.SubnetConfiguration(
                    name="Nat",
                    subnet_type=kinds.PUBLIC,
                    cidr_mask=28,
                    map_public_ip_on_launch=False,
                ),
            ],
        )
        for name in ("S3", "DYNAMODB"):  # These are free, where NAT bills each byte.
            service = getattr(ec2.GatewayVpcEndpointAwsService, name)
            vpc.add_gateway_endpoint(name, service=service, subnets=[_REPLICAS])
        vpc.add_flow_log(
            "Rejected",
            destination=ec2.FlowLogDestination.to_cloud_watch_logs(
                log_group(self, "Logs", log_days)
            ),
            traffic_type=ec2.FlowLogTrafficType.REJECT,
        )
        for subnets in (vpc.private_subnets, vpc.isolated_subnets, vpc.public_subnets):
            for subnet, zone in zip(
                subnets, _ZONE_IDS.get(Stack.of(self).region, ()), strict=False
            ):
                resource = subnet.node.default_child
                assert isinstance(resource, ec2.CfnSubnet)
                resource.availability_zone, resource.availability_zone_id = None, zone
        return vpc
