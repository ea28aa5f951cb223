"""The Fargate and EKS templates: what can reach what, who may do what, and how they scale."""

import json
import re
import ssl
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import kubernetes_validate
import pytest

from benchmarks import crossover
from tests.support.assembly import FORMS, text
from tests.support.certificates import loopback_certificate
from tests.support.processes import ROOT, run

pytestmark = pytest.mark.slow

FARGATE, EKS = ["fargate-virginia", "fargate-tokyo"], ["eks-virginia", "eks-tokyo"]
KARPENTER_SCHEMAS = "@kubernetes-models/karpenter@2.0.0"


def name_of(value):
    return text(value).strip("${}").removeprefix("Gateway").removeprefix("Network")


def ways_in(form):
    """(from, to, port)"""
    groups = form.all_properties("EC2::SecurityGroup")
    assert [group for group in groups if "SecurityGroupIngress" in group] == []
    return {
        (name_of(rule["SourceSecurityGroupId"]), name_of(rule["GroupId"]), rule["FromPort"])
        for rule in form.all_properties("EC2::SecurityGroupIngress")
        if rule["FromPort"] == rule["ToPort"]
    }


def subnet_kinds(subnets):
    return [name_of(subnet).removeprefix("Vpc").partition("Subnet")[0] for subnet in subnets]


@pytest.mark.parametrize("name", FARGATE + EKS)
def test_the_only_way_in_is_the_keyed_api(forms, name):
    form, replicas = forms(name), "Cluster" if name in EKS else "ReplicaGroup"
    assert len(form.resources("EC2::SecurityGroupIngress")) == 3
    assert ways_in(form) == {
        ("LinkGroup", "BalancerGroup", 80),
        ("BalancerGroup", replicas, 8000),
        (replicas, "CacheGroup", 6379),
    }
    balancer = form.properties("ElasticLoadBalancingV2::LoadBalancer")
    link, cache = map(form.properties, ("ApiGatewayV2::VpcLink", "ElastiCache::ServerlessCache"))
    assert balancer["Scheme"] == "internal"
    assert (
        subnet_kinds(balancer["Subnets"] + link["SubnetIds"] + cache["SubnetIds"]) == ["Inner"] * 6
    )
    assert {
        name_of(r["RouteTableId"]).partition("Subnet")[0] for r in form.all_properties("EC2::Route")
    } == {"VpcReplicas", "VpcNat"}
    subnets = form.all_properties("EC2::Subnet")
    assert not any(subnet["MapPublicIpOnLaunch"] for subnet in subnets)
    assert len({subnet["AvailabilityZoneId"] for subnet in subnets}) == 2
    assert len(form.resources("EC2::NatGateway")) == (1 if "stage=dev" in FORMS[name] else 2)
    method = form.properties("ApiGateway::Method")
    assert (method["AuthorizationType"], method["ApiKeyRequired"]) == ("CUSTOM", True)
    integration = method["Integration"]
    assert [text(integration[field]) for field in ("ConnectionId", "IntegrationTarget", "Uri")] == [
        *("${GatewayNetworkLink}", "${GatewayNetworkBalancer}"),
        "http://${GatewayNetworkBalancer}/{proxy}",
    ]
    assert (integration["ResponseTransferMode"], integration["TimeoutInMillis"]) == ("STREAM", 9e5)
    assert {"Key": "idle_timeout.timeout_seconds", "Value": "300"} in balancer[
        "LoadBalancerAttributes"
    ]


@pytest.mark.parametrize("name", FARGATE + EKS)
def test_synthesis_needs_no_docker_and_no_look_up(forms, name):
    folder = forms(name).folder
    assert "missing" not in json.loads((folder / "manifest.json").read_text())
    assert not json.loads(next(folder.glob("*.assets.json")).read_text())["dockerImages"]


@pytest.mark.parametrize("name", ["fargate-virginia", "eks-virginia"])
def test_only_the_compute_differs_from_the_functions_stack(forms, name):
    form, function = forms(name), forms("large-virginia")

    def others(each):
        kept = [key for key in each.template["Resources"] if not key.startswith(("Gateway", "Api"))]
        return {key for key in kept if not re.match(r"CDKMetadata|Models\w*Policy", key)}

    assert others(form) == others(function)
    # So that the function can serve on while a deploy changes the form.
    resources = function.template["Resources"]
    owned = [key for key in resources if re.match("GatewayRole|ModelsPolicy", key)]
    assert (len(owned), {*owned} & {*form.template["Resources"]}) == (3, set())
    (command, variables), own = form.container(), function.variables(function.gateway)
    assert {k: v for k, v in own.items() if not k.startswith("AWS_")}.items() <= variables.items()
    zips = (
        function.properties("Lambda::LayerVersion")["Content"],
        function.gateway["Properties"]["Code"],
    )
    assert command[-2:] == [f"toolmask-prod/{each['S3Key']}" for each in zips]
    board = text(form.properties("CloudWatch::Dashboard")["DashboardBody"])
    assert ("SOURCE '${GatewayLogs}'" in board, "HTTPCode_ELB_5XX_Count" in board) == (True, True)


@pytest.mark.parametrize(
    ("name", "own", "others"),
    [
        ("fargate-virginia", "Task", {"logs": "Start"}),
        ("eks-virginia", "Pod", {"logs": "Telemetry", "xray": "Telemetry"}),
    ],
)
def test_the_roles_may_do_what_the_functions_do_and_fetch_their_code(forms, name, own, others):
    def moved(role, action, *rest):
        new = others.get(action.partition(":")[0], own)
        return role.replace("Gateway", f"Gateway{new}"), action, *rest

    expected = {moved(*grant) for grant in forms("large-virginia").grants()}
    code = "arn:aws:s3:::cdk-hnb659fds-assets-${AWS::AccountId}-us-east-1/toolmask-prod/*"
    expected.add(moved("${GatewayRole}", "s3:GetObject", code, ()))
    grants = forms(name).grants()
    of_aws = ("${GatewayNetworkVpcRejected", "${GatewayCluster")  # Flow logs, EKS and kubectl.
    assert {grant for grant in grants if not grant[0].startswith(of_aws)} == expected
    for policy in forms(name).all_properties("IAM::Policy"):
        for statement in policy["PolicyDocument"]["Statement"]:
            if statement["Resource"] == "*" and "Condition" not in statement:
                assert re.match(r"\W*(ce|xray):", str(statement["Action"]))


@pytest.mark.parametrize(("name", "most"), [("fargate-virginia", 10), ("fargate-tokyo", 50)])
def test_tasks_are_private_arm64_spot_above_a_base_and_roll_back(forms, name, most):
    form = forms(name)
    service, task = form.properties("ECS::Service"), form.properties("ECS::TaskDefinition")
    network = service["NetworkConfiguration"]["AwsvpcConfiguration"]
    assert subnet_kinds(network["Subnets"]) == ["Replicas"] * 2
    assert network["AssignPublicIp"] == "DISABLED"
    assert service["CapacityProviderStrategy"] == [
        {"CapacityProvider": "FARGATE", "Base": 2, "Weight": 0},
        {"CapacityProvider": "FARGATE_SPOT", "Weight": 1},
    ]
    breaker = service["DeploymentConfiguration"]["DeploymentCircuitBreaker"]
    (method,) = form.resources("ApiGateway::Method")
    assert any(re.fullmatch(r"GatewayService\w{8}", key) for key in method["DependsOn"])
    assert (breaker, "DesiredCount" in service) == ({"Enable": True, "Rollback": True}, False)
    target = form.properties("ApplicationAutoScaling::ScalableTarget")
    assert (target["MinCapacity"], target["MaxCapacity"]) == (2, most)
    assert form.properties("ElasticLoadBalancingV2::TargetGroup")["HealthCheckPath"] == "/health"
    gateway, traces = task["ContainerDefinitions"]
    assert (task["RuntimePlatform"]["CpuArchitecture"], gateway["User"]) == ("ARM64", "10001")
    assert (gateway["StopTimeout"], traces["Essential"]) == (120, False)
    is_copy = "/mirror/amazon/" in text(gateway["Image"])
    assert is_copy == ("ecrPrefix=mirror" in FORMS[name])


@pytest.mark.parametrize("name", EKS)
def test_the_cluster_is_private_and_its_pods_have_an_identity_each(forms, name):
    form = forms(name)
    network = form.properties("EKS::Cluster")["ResourcesVpcConfig"]
    assert (network["EndpointPrivateAccess"], network["EndpointPublicAccess"]) == (True, False)
    assert subnet_kinds(network["SubnetIds"]) == ["Replicas"] * 2
    identities = {
        (each["Namespace"], each["ServiceAccount"]): name_of(each["RoleArn"])
        for each in form.all_properties("EKS::PodIdentityAssociation")
    }
    roles = {}
    for kind in ("Deployment", "DaemonSet"):
        owner = form.manifest(kind)
        account = owner["spec"]["template"]["spec"]["serviceAccountName"]
        roles[kind] = identities[owner["metadata"]["namespace"], account]
    assert roles == {"Deployment": "PodRole", "DaemonSet": "TelemetryRole"}
    (rule,) = form.manifest("NetworkPolicy")["spec"]["ingress"]
    inner = [s for s in form.all_properties("EC2::Subnet") if "Inner" in json.dumps(s["Tags"])]
    assert [peer["ipBlock"]["cidr"] for peer in rule["from"]] == [s["CidrBlock"] for s in inner]


@pytest.mark.parametrize(("name", "bounds"), [("eks-virginia", [2, 50]), ("eks-tokyo", [3, 7])])
def test_pods_scale_on_graviton_spot_nodes_and_are_given_time_to_stop(forms, name, bounds):
    form = forms(name)
    pool = form.manifest("NodePool")["spec"]
    wanted = {each["key"]: each["values"] for each in pool["template"]["spec"]["requirements"]}
    assert wanted["kubernetes.io/arch"] == ["arm64"]
    assert wanted["karpenter.sh/capacity-type"] == ["spot", "on-demand"]
    assert pool["disruption"]["consolidationPolicy"] == "WhenEmptyOrUnderutilized"
    assert "toolmask-stack" in form.manifest("NodeClass")["spec"]["tags"]
    autoscaler = form.manifest("HorizontalPodAutoscaler")["spec"]
    assert [autoscaler["minReplicas"], autoscaler["maxReplicas"]] == bounds
    assert form.properties("EKS::Addon")["AddonName"] == "metrics-server"
    template = form.manifest("Deployment")["spec"]["template"]
    pod, labels = template["spec"], template["metadata"]["labels"]
    assert form.manifest("PodDisruptionBudget")["spec"]["selector"]["matchLabels"] == labels
    assert form.manifest("Service")["spec"]["selector"] == labels
    assert [*pod["nodeSelector"].values()] == [form.manifest("NodePool")["metadata"]["name"]]
    assert {"startupProbe", "readinessProbe", "livenessProbe"} <= {*pod["containers"][0]}
    assert pod["terminationGracePeriodSeconds"] > 300
    jobs = [each for each in form.manifests if each["kind"] == "CronJob"]
    assert len(jobs) == 2 * ("stage=dev" in FORMS[name])


@pytest.mark.parametrize("name", EKS)
def test_the_manifests_fit_the_published_schemas(forms, name):
    version, others = forms(name).properties("EKS::Cluster")["Version"], set()
    for manifest in forms(name).manifests:
        try:
            assert kubernetes_validate.validate(manifest, version, strict=True) == version
        except kubernetes_validate.SchemaNotFoundError:
            others.add(manifest["kind"])
    assert others == {"NodePool", "NodeClass", "TargetGroupBinding"}


@pytest.mark.system
def test_the_node_pool_fits_karpenters_schema(forms, tmp_path):
    run("npm", "install", "--ignore-scripts", "--no-audit", "--prefix", tmp_path, KARPENTER_SCHEMAS)
    check = (
        'import { NodePool } from "@kubernetes-models/karpenter/karpenter.sh/v1/NodePool";'
        "new NodePool(JSON.parse(process.argv[1])).validate()"
    )
    pool = json.dumps(forms("eks-virginia").manifest("NodePool"))
    for given, status in [(pool, 0), (pool.replace('"nodeClassRef"', '"other"'), 1)]:
        result = run("node", "--input-type=module", "-e", check, given, cwd=tmp_path, check=False)
        assert result.returncode == status, result.stderr


def test_the_night_jobs_own_commands_set_the_autoscalers_bounds(forms, tmp_path):
    patches = []

    class ApiServer(BaseHTTPRequestHandler):
        def do_PATCH(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            patches.append((self.path, self.headers["authorization"], [*body["spec"].values()]))
            self.send_response(200)
            self.end_headers()

    (tmp_path / "token").write_text("secret")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*loopback_certificate(tmp_path))
    jobs = [each["spec"] for each in forms("eks-tokyo").manifests if each["kind"] == "CronJob"]
    with HTTPServer(("127.0.0.1", 0), ApiServer) as server:
        server.socket, server.timeout = tls.wrap_socket(server.socket, server_side=True), 60
        env = {
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "KUBERNETES_SERVICE_PORT": server.server_port,
        }
        for job in jobs:
            (container,) = job["jobTemplate"]["spec"]["template"]["spec"]["containers"]
            _, flag, script, *arguments = container["command"]
            script = script.replace("/var/run/secrets/kubernetes.io/serviceaccount", str(tmp_path))
            threading.Thread(target=server.handle_request, daemon=True).start()
            run(sys.executable, flag, script, *arguments, env=env)
    path = "/apis/autoscaling/v2/namespaces/toolmask/horizontalpodautoscalers/toolmask"
    assert patches == [(path, "Bearer secret", [1, 1]), (path, "Bearer secret", [3, 7])]
    assert [(job["schedule"], job["timeZone"]) for job in jobs] == [
        ("0 20 * * *", "Asia/Tokyo"),
        ("0 7 * * *", "Asia/Tokyo"),
    ]


def test_the_docs_costs_follow_from_the_templates_and_the_measured_rate(forms):
    page = (ROOT / "docs/containers.md").read_text()
    (rate,) = re.findall(r"benchmarks.crossover (\d+)", page)
    assert f"| Streamed | 2 | {rate} |" in (ROOT / "docs/benchmarks.md").read_text()
    names = {"Lambda": "large-virginia", "Fargate": "fargate-virginia", "EKS": "eks-virginia"}
    costs = crossover.Costs({form: forms(name).template for form, name in names.items()}, int(rate))
    for row in costs.rows() + costs.crossovers():
        assert f"| {' | '.join(row)} |" in page
