"""The buckets and the session table."""

from typing import Any

from aws_cdk import Duration, RemovalPolicy
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_iam as iam
from aws_cdk import aws_s3 as s3
from constructs import Construct

from toolmask.settings import variables
from toolmask_cdk.waivers import waive, waive_folder
from toolmask_cdk.workload import Workload

_RELEASES, _STEPS = "releases", "steps"


class Storage(Construct):
    def __init__(
        self, scope: Construct, name: str, capture: bool, capture_days: int, artifact: str
    ) -> None:
        super().__init__(scope, name)
        self._capture, self._artifact = capture, artifact
        self.artifacts = self._bucket("Artifacts", versioned=True)
        expiry = s3.LifecycleRule(expiration=Duration.days(capture_days))
        self.captures = self._bucket("Captures", lifecycle_rules=[expiry])
        self.releases_url = self.artifacts.s3_url_for_object(_RELEASES)
        self.captures_url = self.captures.s3_url_for_object(_STEPS)
        self.artifact_url = artifact and self.artifacts.s3_url_for_object(artifact)
        self.sessions = private_table(
            self,
            "Sessions",
            partition_key=dynamodb.Attribute(name="id", type=dynamodb.AttributeType.STRING),
            sort_key=dynamodb.Attribute(name="step", type=dynamodb.AttributeType.NUMBER),
            time_to_live_attribute="expires_at",
        )

    def connect(self, gateway: Workload) -> None:
        """Tells the gateway where each thing is, and lets it do just what it does."""
        gateway.variables |= variables(table=self.sessions.table_name)
        actions = [
            f"dynamodb:{name}" for name in ("BatchWriteItem", "PutItem", "Query", "UpdateItem")
        ]
        gateway.allow(actions, self.sessions.table_arn)
        gateway.variables |= variables(releases=self.releases_url)
        _allow_in_folder(gateway, "s3:GetObject", self.artifacts, _RELEASES)
        # Without this, S3 answers 403 for a pointer that is merely not there yet.
        gateway.allow(["s3:ListBucket"], self.artifacts.bucket_arn)
        if self.artifact_url:
            gateway.variables |= variables(artifact=self.artifact_url)
            _allow_in_folder(gateway, "s3:GetObject", self.artifacts, self._artifact)
        if self._capture:
            gateway.variables |= variables(capture=self.captures_url)
            _allow_in_folder(gateway, "s3:PutObject", self.captures, _STEPS)

    def _bucket(self, name: str, **settings: Any) -> s3.Bucket:
        bucket = s3.Bucket(
            self,
            name,
            block_public_access=s3.BlockPublicAccess.BLOCK_ALL,
            encryption=s3.BucketEncryption.S3_MANAGED,
            enforce_ssl=True,
            removal_policy=RemovalPolicy.RETAIN,
            **settings,
        )
        waive(bucket, "S1", "It is private; CloudTrail data events can audit it where needed.")
        return bucket


def _allow_in_folder(gateway: Workload, action: str, bucket: s3.Bucket, folder: str) -> None:
    gateway.allow([action], objects := bucket.arn_for_objects(f"{folder}/*"))
    waive_folder(gateway.policy, objects)


def private_table(scope: Construct, name: str, **settings: Any) -> dynamodb.Table:
    tls_only = iam.PolicyStatement(
        effect=iam.Effect.DENY,
        principals=[iam.AnyPrincipal()],
        actions=["dynamodb:*"],
        resources=["*"],
        conditions={"Bool": {"aws:SecureTransport": "false"}},
    )
    return dynamodb.Table(
        scope,
        name,
        billing_mode=dynamodb.BillingMode.PAY_PER_REQUEST,
        encryption=dynamodb.TableEncryption.AWS_MANAGED,
        point_in_time_recovery_specification=dynamodb.PointInTimeRecoverySpecification(
            point_in_time_recovery_enabled=True
        ),
        resource_policy=iam.PolicyDocument(statements=[tls_only]),
        removal_policy=RemovalPolicy.DESTROY,  # Sessions and keys mean nothing without the API.
        **settings,
    )
