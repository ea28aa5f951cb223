"""The toolmask gateway as a construct for any CDK app. docs/construct.md explains it."""

from toolmask.core.errors import needing

with needing("cdk"):
    from toolmask_cdk.gateway import Gateway
    from toolmask_cdk.options import Options

__all__ = ["Gateway", "Options"]
