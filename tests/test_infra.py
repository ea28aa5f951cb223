"""The synthesized templates. A cdk-nag finding fails the synth itself."""

import json
import re
import sys
from pathlib import Path

import pytest

from infra.config import read_config
from layers.build import Target, build
from tests.support.emulator import synth
from tests.support.processes import ROOT, run
from toolmask import SetupError

FORMS = {
    "virginia": ["us-east-1"],
    "tokyo": ["ap-northeast-1"],
    "other-choices": [
        "us-east-1",
        "streaming=false",
        "architecture=x86_64",
        "artifact=shop/v1",
        "models=global.anthropic.claude-sonnet-5-5,amazon.nova-lite-v1:0",
    ],
}
# CDK makes each function depend on its role, which the function's reference to it implies too.
REDUNDANT_DEPENDENCY = "W3005"


@pytest.fixture(scope="module")
def forms(tmp_path_factory):
    return {name: synth(tmp_path_factory.mktemp(name), *form) for name, form in FORMS.items()}


def text(value):
    """A template value with its references spelled as ${Name}."""
    if isinstance(value, str):
        return value
    if "Fn::Join" in value:
        return value["Fn::Join"][0].join(map(text, value["Fn::Join"][1]))
    name = value.get("Ref") or value["Fn::GetAtt"][0]
    return "${" + re.sub("[0-9A-F]{8}$", "", name) + "}"


def grants(assembly):
    """(role, action, resource, the inference profile that the call must go through)."""

    def listed(value):
        return value if isinstance(value, list) else [value]

    found = set()
    for policy in assembly.resources("IAM::Policy"):
        (role,) = policy["Properties"]["Roles"]
        for statement in policy["Properties"]["PolicyDocument"]["Statement"]:
            condition = statement.get("Condition", {}).get("StringEquals", {})
            through = text(condition.get("bedrock:InferenceProfileArn", ""))
            found |= {
                (text(role), action, text(resource), through)
                for action in listed(statement["Action"])
                for resource in listed(statement["Resource"])
            }
    return found


@pytest.mark.parametrize("name", FORMS)
def test_cfn_lint_passes(forms, name):
    lint = [Path(sys.executable).parent / "cfn-lint", "--regions", FORMS[name][0]]
    result = run(*lint, "--format", "json", "-t", forms[name].template_file, check=False)
    findings = [(f["Rule"]["Id"], f["Location"]["Path"][1][:-8]) for f in json.loads(result.stdout)]
    assert sorted(findings) == [
        (REDUNDANT_DEPENDENCY, "GatewayFunction"),
        (REDUNDANT_DEPENDENCY, "KeysFunction"),
    ]


def test_cdk_nag_runs_and_every_waiver_is_needed(tmp_path):
    program = (
        "import infra.waivers as w; w.waive = lambda *_: None; import infra.app as a; a.main()"
    )
    env = {"CDK_DEFAULT_REGION": "us-east-1", "CDK_OUTDIR": tmp_path}
    result = run(sys.executable, "-c", program, env=env, check=False)
    reports = "".join(file.read_text() for file in tmp_path.glob("*report.json"))
    found = set(re.findall(r"AwsSolutions-(\w+)", result.stdout + result.stderr + reports))
    sources = "".join(file.read_text() for file in (ROOT / "infra").glob("*.py"))
    assert found == set(re.findall(r'waive\(\s*[^,]+,\s*f?"(\w+)', sources))
    assert "IAM5" in found


@pytest.mark.parametrize(
    ("name", "region", "prefix"),
    [("virginia", "us-east-1", "us"), ("tokyo", "ap-northeast-1", "jp")],
)
def test_the_roles_may_do_this_and_no_more(forms, name, region, prefix):
    model = "anthropic.claude-haiku-5-5"
    ours = f"arn:aws:bedrock:{region}:${{AWS::AccountId}}"
    profile = f"{ours}:inference-profile/{prefix}.{model}"
    gateway, keys = "${GatewayRole}", "${KeysRole}"
    invoked = [
        (profile, ""),
        (f"{ours}:project/default", ""),
        (f"arn:aws:bedrock:*::foundation-model/{model}", profile),
    ]
    assert grants(forms[name]) == {
        *((gateway, "bedrock:InvokeModel", *what) for what in invoked),
        *((gateway, "bedrock:InvokeModelWithResponseStream", *what) for what in invoked),
        (gateway, "dynamodb:PutItem", "${StorageSessions}", ""),
        (gateway, "dynamodb:Query", "${StorageSessions}", ""),
        (gateway, "logs:CreateLogStream", "${GatewayLogs}", ""),
        (gateway, "logs:PutLogEvents", "${GatewayLogs}", ""),
        (keys, "secretsmanager:GetSecretValue", "${KeysSecret}", ""),
        (keys, "logs:CreateLogStream", "${KeysLogs}", ""),
        (keys, "logs:PutLogEvents", "${KeysLogs}", ""),
    }
    for role in forms[name].resources("IAM::Role"):
        assert set(role["Properties"]) == {"AssumeRolePolicyDocument"}
    variables = forms[name].gateway["Properties"]["Environment"]["Variables"]
    assert variables["TOOLMASK_MODELS"] == f"{prefix}.{model}"


def test_global_profiles_and_plain_models_get_their_own_resources(forms):
    assert {resource for _, _, resource, _ in grants(forms["other-choices"])} >= {
        "arn:aws:bedrock:::foundation-model/anthropic.claude-sonnet-5-5",
        "arn:aws:bedrock:us-east-1::foundation-model/amazon.nova-lite-v1:0",
    }


def test_the_function_may_read_its_own_artifact_alone(forms):
    assert [grant for grant in grants(forms["other-choices"]) if grant[1].startswith("s3:")] == [
        ("${GatewayRole}", "s3:GetObject", "${StorageArtifacts}/shop/v1/*", "")
    ]


def test_the_api_is_regional_and_every_method_is_keyed_and_metered(forms):
    api = forms["virginia"].properties("ApiGateway::RestApi")
    assert api["EndpointConfiguration"] == {"Types": ["REGIONAL"]}
    assert api["ApiKeySourceType"] == "AUTHORIZER"
    method = forms["virginia"].properties("ApiGateway::Method")
    assert (method["AuthorizationType"], method["ApiKeyRequired"]) == ("CUSTOM", True)
    identifiers = [
        function["Properties"]["Environment"]["Variables"].get("USAGE_IDENTIFIER")
        for function in forms["virginia"].resources("Lambda::Function")
    ]
    assert forms["virginia"].properties("ApiGateway::ApiKey")["Value"] in identifiers


def test_the_default_is_arm64_behind_the_web_adapter_with_the_cheapest_policy(forms):
    function = forms["tokyo"].gateway["Properties"]
    assert (function["Architectures"], function["Handler"]) == (["arm64"], "run.sh")
    assert re.fullmatch(r"arn:aws:lambda:ap-northeast-1:.*LayerArm64:\d+", function["Layers"][1])
    assert function["Environment"]["Variables"]["TOOLMASK_POLICY"] == "cheapest"
    integration = forms["tokyo"].properties("ApiGateway::Method")["Integration"]
    assert integration["ResponseTransferMode"] == "STREAM"
    assert "response-streaming-invocations" in json.dumps(integration["Uri"])


def test_without_streaming_the_plain_handler_needs_no_adapter(forms):
    function = forms["other-choices"].gateway["Properties"]
    assert (function["Handler"], len(function["Layers"])) == ("handler.handler", 1)
    assert "AWS_LAMBDA_EXEC_WRAPPER" not in function["Environment"]["Variables"]


@pytest.mark.parametrize(("name", "machine"), [("tokyo", "aarch64"), ("other-choices", "x86_64")])
def test_the_layer_is_built_for_the_function(forms, name, machine):
    (layer,) = forms[name].resources("Lambda::LayerVersion")
    version = forms[name].gateway["Properties"]["Runtime"].removeprefix("python").replace(".", "")
    assert list(forms[name].asset(layer).rglob(f"_multiarray_umath.cpython-{version}-{machine}*"))


def test_sessions_expire_and_the_bucket_is_private_and_kept(forms):
    ttl = forms["virginia"].properties("DynamoDB::Table")["TimeToLiveSpecification"]
    assert ttl == {"AttributeName": "expires_at", "Enabled": True}
    (bucket,) = forms["virginia"].resources("S3::Bucket")
    assert bucket["DeletionPolicy"] == "Retain"
    assert list(bucket["Properties"]["PublicAccessBlockConfiguration"].values()) == [True] * 4


def test_the_build_fails_over_the_size_limit():
    with pytest.raises(SetupError, match=r"MiB unzipped; the limit is 100"):
        build(Target.aws_lambda(), max_mib=100)


@pytest.mark.parametrize(
    ("context", "region", "message"),
    [
        ({"tier": "smal"}, "us-east-1", "choose from small"),
        ({"policy": "always"}, "us-east-1", "choose from cheapest, every-step, observe"),
        ({"streaming": "no"}, "us-east-1", "choose from true, false"),
        ({"models": "*"}, "us-east-1", "give ids such as"),
        ({}, "eu-west-1", "no default model for eu-west-1"),
        ({}, None, "no AWS region"),
    ],
)
def test_a_wrong_setting_is_named(context, region, message):
    with pytest.raises(SetupError, match=message):
        read_config(context.get, region)
