"""The topic that alarms, the budget and the cost report publish to."""

from collections.abc import Sequence

from aws_cdk import Aws, RemovalPolicy
from aws_cdk import aws_iam as iam
from aws_cdk import aws_kms as kms
from aws_cdk import aws_sns as sns
from aws_cdk import aws_sns_subscriptions as subscriptions
from constructs import Construct

from toolmask.settings import variables
from toolmask_cdk.waivers import waive
from toolmask_cdk.workload import Workload

_USE_KEY = ["kms:Decrypt", "kms:GenerateDataKey*"]
_PUBLISHERS = ("budgets", "cloudwatch", "costalerts")


class Alerts(Construct):
    def __init__(
        self, scope: Construct, name: str, emails: Sequence[str], own: sns.ITopic | None
    ) -> None:
        """The owner of an existing topic must let CloudWatch and Budgets publish to it."""
        super().__init__(scope, name)
        self._key: kms.Key | None = None
        self.topic = own or self._topic()
        for address in emails:
            self.topic.add_subscription(subscriptions.EmailSubscription(address))

    def _topic(self) -> sns.ITopic:
        # A key of our own, since these services cannot be given SNS's default one.
        self._key = kms.Key(
            self, "Key", enable_key_rotation=True, removal_policy=RemovalPolicy.DESTROY
        )
        topic = sns.Topic(self, "Topic", master_key=self._key, enforce_ssl=True)
        services = [iam.ServicePrincipal(f"{name}.amazonaws.com") for name in _PUBLISHERS]

        def to_services(actions: list[str], resource: str) -> iam.PolicyStatement:
            return iam.PolicyStatement(
                principals=[*services],
                actions=actions,
                resources=[resource],
                conditions={"StringEquals": {"aws:SourceAccount": Aws.ACCOUNT_ID}},
            )

        self._key.add_to_resource_policy(to_services(_USE_KEY, "*"))
        topic.add_to_resource_policy(to_services(["sns:Publish"], topic.topic_arn))
        return topic

    def connect(self, gateway: Workload) -> None:
        gateway.variables |= variables(alert_topic=self.topic.topic_arn)
        self.let_publish(gateway)

    def let_publish(self, publisher: Workload) -> None:
        if self._key:
            publisher.allow(["sns:Publish"], self.topic.topic_arn)
            publisher.allow(_USE_KEY, self._key.key_arn)
        else:
            self.topic.grant_publish(publisher.role)
        reason = "It is what SNS asks of a publisher, on the topic's own key."
        waive(publisher.policy, "IAM5[Action::kms:GenerateDataKey*]", reason)
