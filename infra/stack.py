"""Connects the constructs, grants access between them, and says how to call the result."""

import aws_cdk as cdk
from aws_cdk import aws_iam as iam

from infra.api import Api
from infra.compute import Compute
from infra.config import Config
from infra.keys import Keys
from infra.models import ModelAccess
from infra.storage import Storage
from layers.build import Target, build


class GatewayStack(cdk.Stack):
    def __init__(self, app: cdk.App, config: Config) -> None:
        super().__init__(
            app,
            f"toolmask-{config.stage}",
            description="toolmask: a gateway that shows a model only the tools it needs",
            env=cdk.Environment(region=config.region),
        )
        # An emulator runs functions on its own interpreter, whatever the template says.
        target = (
            Target.this_machine() if config.emulator else Target.aws_lambda(config.architecture)
        )
        storage = Storage(self, "Storage")
        table = storage.sessions
        compute = Compute(
            self, "Gateway", config=config, bundle=build(target), table_name=table.table_name
        )
        function = compute.function
        function.add_to_role_policy(
            iam.PolicyStatement(
                actions=["dynamodb:PutItem", "dynamodb:Query"], resources=[table.table_arn]
            )
        )
        if config.artifact:
            storage.share_artifact(config.artifact, function)
        assert function.role is not None
        ModelAccess(self, "Models", models=config.models).policy.attach_to_role(function.role)
        keys = Keys(self, "Keys")
        api = Api(
            self, "Api", config=config, function=function, timeout=compute.timeout, keys=keys
        ).rest_api

        url = (
            f"https://{api.rest_api_id}.execute-api.{self.region}.{self.url_suffix}/{config.stage}"
        )
        outputs = {
            "Url": url,
            "OpenAIBaseUrl": f"{url}/v1",
            "KeyCommand": (
                f"aws secretsmanager get-secret-value --region {self.region} "
                f"--secret-id {keys.secret.secret_arn} --query SecretString --output text"
            ),
            "AllowedModels": ",".join(config.models),
            "Policy": config.policy,
            "ApiId": api.rest_api_id,
            "ArtifactBucket": storage.artifacts.bucket_name,
            "SessionTable": table.table_name,
        }
        for name, value in outputs.items():
            cdk.CfnOutput(self, name, value=value)
