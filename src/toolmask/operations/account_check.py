"""What `toolmask doctor` can check of an AWS account before anything is deployed."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from toolmask.aws import aws_client, aws_setting, explained
from toolmask.core.errors import ToolmaskError
from toolmask.core.messages import Request, Text, Turn
from toolmask.core.stack_names import DEFAULT_MODELS
from toolmask.models.names import foundation_id
from toolmask.operations.causes import cure_for
from toolmask.operations.findings import Finding, body_of
from toolmask.protocols.converse.view import CONVERSE
from toolmask.upstreams.services import Bedrock

_HELLO = Request((Turn("user", (Text("Say hello."),)),), max_tokens=16)
_OTHERS = ("claude-haiku-4-5", "claude-sonnet-4-6", "claude-sonnet-4-5")
_BOOTSTRAP = "/cdk-bootstrap/hnb659fds/version"
_SECONDS = 30
_AVAILABLE = {
    "authorizationStatus": "AUTHORIZED",
    "entitlementAvailability": "AVAILABLE",
    "regionAvailability": "AVAILABLE",
}


def account_findings(models: Sequence[str]) -> Iterator[tuple[str, Finding]]:
    yield "Has credentials and a region", (identity := _finding(_identity))
    if identity.status != "ok":
        return
    yield "Is bootstrapped for the CDK", _finding(_bootstrap)
    region = aws_setting("region") or ""
    wanted = models or [DEFAULT_MODELS.get(region) or Bedrock().model_id("claude-haiku-5-5")]
    refused = False
    for model in wanted:
        yield f"{model} answers", (answer := _finding(partial(_answers, model)))
        refused |= answer.status != "ok"
        if answer.status == "ok":
            yield f"{model} will go on answering", _subscription(model)
    if refused:
        yield "Another model answers", _another(wanted)


def _identity() -> Finding:
    account = aws_client("sts", _SECONDS, 1).get_caller_identity()["Account"]
    if not (region := aws_setting("region")):
        return Finding("FAILED", "no region is set", "Set AWS_REGION and AWS_DEFAULT_REGION.")
    return Finding("ok", f"account {account}, in {region}")


def _bootstrap() -> Finding:
    ssm = aws_client("ssm", _SECONDS, 1)
    try:
        return Finding("ok", f"version {ssm.get_parameter(Name=_BOOTSTRAP)['Parameter']['Value']}")
    except ssm.exceptions.ParameterNotFound:
        return Finding("FAILED", "not with the default qualifier", "Run `npx cdk bootstrap`.")


def _answers(model: str) -> Finding:
    aws_client("bedrock-runtime", _SECONDS, 1).converse(
        modelId=model, **body_of(CONVERSE, _HELLO, model)
    )
    return Finding("ok", "to your own credentials")


def _subscription(model: str) -> Finding:
    """For 15 minutes after its first call a model may answer, although its subscription fails."""
    try:
        with explained("ask Bedrock"):
            bedrock = aws_client("bedrock", _SECONDS, 1)
            state = bedrock.get_foundation_model_availability(modelId=foundation_id(model))
    except ToolmaskError as error:
        return Finding("not shown", str(error), "Run doctor again in 15 minutes.")
    faults = [
        f"{name} is {state.get(name)}"
        for name, good in _AVAILABLE.items()
        if state.get(name) != good
    ]
    agreement = state.get("agreementAvailability", {})
    if agreement.get("status") == "PENDING" and not faults:
        return Finding(
            "not shown", "its subscription is pending", "Run doctor again in 15 minutes."
        )
    if agreement.get("status") != "AVAILABLE" and "amazon." not in model:
        faults.append(
            f"its agreement is {agreement.get('status')} {agreement.get('errorMessage', '')}"
        )
    if not faults:
        return Finding("ok", "the account is subscribed")
    advice = (
        "Submit Anthropic's use-case form in the Bedrock console, and check the payment method."
    )
    return Finding("FAILED", "; ".join(faults).strip(), advice)


def _another(tried: Sequence[str]) -> Finding:
    claudes = [*map(Bedrock().model_id, _OTHERS)]
    nova = f"{claudes[0].partition('anthropic.')[0]}amazon.nova-lite-v1:0"
    for model in (each for each in (*claudes, nova, "amazon.nova-lite-v1:0") if each not in tried):
        if _finding(partial(_answers, model)).status == "ok":
            return Finding("ok", model, f"Deploy with `-c models={model}`.")
    return Finding("FAILED", "none of the usual ones does", "Mend the cause above first.")


def _finding(check: Callable[[], Finding]) -> Finding:
    try:
        with explained("call AWS"):
            return check()
    except ToolmaskError as error:
        detail = str(error)[:500]
        return Finding("FAILED", detail, cure_for(detail) or "Check your credentials and network.")
