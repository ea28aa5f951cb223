"""The Regional REST API in front of the gateway."""

import json

from aws_cdk import Aws
from aws_cdk import aws_apigateway as apigateway
from constructs import Construct

from infra.compute.base import Backend
from infra.config import Config
from infra.keys import Keys
from infra.waivers import waive

_NO_KEY = "missing or wrong key; send 'Authorization: Bearer KEY'"
_ACCOUNT_LOG_ROLE = (
    "It needs the account's one API Gateway log role, which a stack should not take over. "
    "The gateway logs each request."
)


class Api(Construct):
    def __init__(
        self, scope: Construct, name: str, *, config: Config, backend: Backend, keys: Keys
    ) -> None:
        super().__init__(scope, name)
        rate, burst = config.tier.requests_per_second, config.tier.burst
        self.rest_api = api = apigateway.RestApi(
            self,
            "RestApi",
            rest_api_name=Aws.STACK_NAME,
            endpoint_types=[apigateway.EndpointType.REGIONAL],
            api_key_source_type=apigateway.ApiKeySourceType.AUTHORIZER,
            # Or a plain handler's Converse stream would reach the client as base64.
            binary_media_types=None if config.streaming else ["*/*"],
            cloud_watch_role=False,
            deploy_options=apigateway.StageOptions(
                stage_name=config.stage,
                throttling_rate_limit=rate,
                throttling_burst_limit=burst,
                tracing_enabled=True,
            ),
        )
        api.node.try_remove_child("Endpoint")  # The stack gives the URL under a stable name.
        method = api.root.add_resource("{proxy+}").add_method(
            "ANY",
            backend.integration,
            authorizer=keys.authorizer,
            # This only meters: the authorizer has checked the key. ministack would look for
            # an x-api-key header in place of the authorizer's answer.
            api_key_required=not config.emulator,
            request_parameters={"method.request.path.proxy": True} if config.containers else None,
        )
        if backend.load_balancer_arn:  # CDK's construct knows only the older kind of link.
            resource = method.node.default_child
            assert isinstance(resource, apigateway.CfnMethod)
            resource.add_property_override(
                "Integration.IntegrationTarget", backend.load_balancer_arn
            )
        method.node.add_dependency(*backend.needs)
        plan = api.add_usage_plan(
            "DefaultPlan",
            throttle=apigateway.ThrottleSettings(rate_limit=rate, burst_limit=burst),
            api_stages=[apigateway.UsagePlanPerApiStage(api=api, stage=api.deployment_stage)],
        )
        plan.add_api_key(apigateway.ApiKey(self, "DefaultUsage", value=keys.usage_identifier))
        # boto3 reads the first field and the other SDKs the second.
        body = {"message": _NO_KEY, "error": {"message": _NO_KEY, "type": "authentication_error"}}
        api.add_gateway_response(
            "Unauthorized",
            type=apigateway.ResponseType.UNAUTHORIZED,
            templates={"application/json": json.dumps(body)},
        )

        waive(api, "APIG2", "The gateway validates each body, and names the fault to the client.")
        waive(method, "COG4", "Stock SDKs send a bearer key, which a Lambda authorizer checks.")
        stage = api.deployment_stage
        waive(stage, "APIG1", _ACCOUNT_LOG_ROLE)
        waive(stage, "APIG6", _ACCOUNT_LOG_ROLE)
        waive(stage, "APIG3", "Every route needs a key and is throttled; WAF rules block prompts.")
