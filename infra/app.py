"""What `cdk` runs."""

import os
import sys

from toolmask.core.errors import ToolmaskError, missing_extra


def main() -> None:
    try:
        import aws_cdk as cdk
        from cdk_nag import AwsSolutionsChecks
    except ModuleNotFoundError as error:
        raise missing_extra("cdk", error) from error
    from infra.stack import GatewayStack

    app = cdk.App()
    GatewayStack(app, app.node.get_all_context(), os.environ.get("CDK_DEFAULT_REGION"))
    cdk.Validations.of(app).add_plugins(AwsSolutionsChecks(app))
    app.synth()


if __name__ == "__main__":
    try:
        main()
    except ToolmaskError as error:
        sys.exit(f"Error: {error}")
