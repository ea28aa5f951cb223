"""The stack that `cdk deploy` makes: one gateway, set up by `-c name=value`."""

from collections.abc import Mapping
from typing import Any

import aws_cdk as cdk
from aws_cdk import aws_certificatemanager as acm
from aws_cdk import aws_sns as sns

from toolmask.core.errors import SetupError
from toolmask.core.stack_names import COST_TAG
from toolmask_cdk import Gateway, Options
from toolmask_cdk.config import read_config
from toolmask_cdk.options import snake_case
from toolmask_cdk.settings import Settings


class GatewayStack(cdk.Stack):
    def __init__(self, app: cdk.App, context: Mapping[str, object], region: str | None) -> None:
        given = Settings(context)
        domain = given.matching("domain", r"([a-z0-9-]+\.)+[a-z]+", "a name such as ai.example.com")
        certificate = given.matching("certificate", r"arn:[\w-]+:acm:\S+", "a certificate's ARN")
        topic = given.matching("alertTopic", r"arn:[\w-]+:sns:\S+", "a topic's ARN")
        if bool(domain) != bool(certificate):
            raise SetupError("-c domain= and -c certificate= go together")
        config = read_config(given, region)
        super().__init__(
            app,
            config.name,
            description="toolmask: a gateway that shows a model only the tools it needs",
            env=cdk.Environment(region=region),
            # Containers may read this folder of CDK's bucket, and no other app's files.
            synthesizer=cdk.DefaultStackSynthesizer(
                bucket_prefix=f"{config.name}/" if config.compute.containers else None
            ),
        )
        for tag, value in {COST_TAG: config.name, "toolmask-tier": config.tier.name}.items():
            cdk.Tags.of(self).add(tag, value)
        named = {snake_case(name): value for name, value in context.items()} | {
            "stage": config.stage
        }
        options: dict[str, Any] = {n: named[n] for n in Options.__annotations__ if n in named}
        # CDK leaves this id out of logical ids, so a deployed stack keeps its resources.
        gateway = Gateway(
            self,
            "Default",
            domain_name=domain or None,
            certificate=acm.Certificate.from_certificate_arn(self, "Own", certificate)
            if certificate
            else None,
            alert_topic=sns.Topic.from_topic_arn(self, "OwnTopic", topic) if topic else None,
            **options,
        )
        target = (
            {"DomainTarget": gateway.domain.domain_name_alias_domain_name} if gateway.domain else {}
        )
        for name, value in (gateway.outputs | target).items():
            cdk.CfnOutput(self, name, value=value)
