"""What `cdk` runs."""

import os
import sys
from typing import Any

from toolmask.core.errors import ToolmaskError, missing_extra


def main(region: str | None, **options: Any) -> None:
    """`options` are the App's. The CDK CLI gives them by variables."""
    try:
        import aws_cdk as cdk
        from cdk_nag import AwsSolutionsChecks
    except ModuleNotFoundError as error:
        raise missing_extra("cdk", error) from error
    from infra.stack import GatewayStack

    app = cdk.App(**options)
    GatewayStack(app, app.node.get_all_context(), region)
    cdk.Validations.of(app).add_plugins(AwsSolutionsChecks(app))
    app.synth()


if __name__ == "__main__":
    try:
        main(os.environ.get("CDK_DEFAULT_REGION"))
    except ToolmaskError as error:
        sys.exit(f"Error: {error}")
