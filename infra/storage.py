"""The artifact bucket and the session table."""

from aws_cdk import RemovalPolicy, Stack
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_s3 as s3
from constructs import Construct

from infra.waivers import waive


class Storage(Construct):
    def __init__(self, scope: Construct, name: str) -> None:
        super().__init__(scope, name)
        self.artifacts = s3.Bucket(
            self,
            "Artifacts",
            block_public_access=s3.BlockPublicAccess.BLOCK_ALL,
            encryption=s3.BucketEncryption.S3_MANAGED,
            enforce_ssl=True,
            versioned=True,
            removal_policy=RemovalPolicy.RETAIN,
        )
        waive(self.artifacts, "S1", "It is private and versioned, and holds no requests.")
        self.sessions = dynamodb.Table(
            self,
            "Sessions",
            partition_key=dynamodb.Attribute(name="id", type=dynamodb.AttributeType.STRING),
            sort_key=dynamodb.Attribute(name="step", type=dynamodb.AttributeType.NUMBER),
            billing_mode=dynamodb.BillingMode.PAY_PER_REQUEST,
            time_to_live_attribute="expires_at",
            point_in_time_recovery_specification=dynamodb.PointInTimeRecoverySpecification(
                point_in_time_recovery_enabled=True
            ),
            removal_policy=RemovalPolicy.DESTROY,  # Every item expires within a day anyway.
        )

    def share_artifact(self, folder: str, function: lambda_.Function) -> None:
        """Has the function load the artifact in this folder of the bucket."""
        function.add_environment("TOOLMASK_ARTIFACT", self.artifacts.s3_url_for_object(folder))
        files = self.artifacts.arn_for_objects(f"{folder}/*")
        function.add_to_role_policy(
            iam.PolicyStatement(actions=["s3:GetObject"], resources=[files])
        )
        bucket = Stack.of(self).resolve(self.artifacts.bucket_arn)["Fn::GetAtt"][0]
        assert function.role is not None
        waive(
            function.role.node.find_child("DefaultPolicy"),
            f"IAM5[Resource::<{bucket}.Arn>/{folder}/*]",
            "The files of one artifact, whose names are their checksums.",
        )
