"""Watches the real bill: a budget, a daily report, and anomaly detection."""

import json

from aws_cdk import Duration, Stack
from aws_cdk import aws_budgets as budgets
from aws_cdk import aws_ce as ce
from aws_cdk import aws_events as events
from aws_cdk import aws_events_targets as targets
from constructs import Construct, IConstruct

from toolmask.core.stack_names import COST_TAG
from toolmask_cdk.alerts import Alerts
from toolmask_cdk.compute.base import Compute
from toolmask_cdk.config import Monitoring
from toolmask_cdk.waivers import waive
from toolmask_cdk.workload import Workload

_BUDGET_ALERTS = (("ACTUAL", 80), ("ACTUAL", 100), ("ACTUAL", 120), ("FORECASTED", 100))


class Spending(Construct):
    def __init__(
        self,
        scope: Construct,
        name: str,
        config: Monitoring,
        title: str,
        compute: Compute,
        alerts: Alerts,
    ) -> None:
        super().__init__(scope, name)
        self._config, self._topic, self._stack = config, alerts.topic, title
        report = Workload(self, config.log_days)
        report.variables |= {
            "STACK": self._stack,
            "THRESHOLD_USD": str(config.daily_alert_usd),
            "TOPIC_ARN": alerts.topic.topic_arn,
        }
        self.report = compute.bundled_function(
            report,
            description="toolmask daily cost report",
            handler="cost_report.handler",
            memory_size=512,
            timeout=Duration.minutes(1),
        )
        report.allow(["ce:GetCostAndUsage"], "*")
        waive(report.policy, "IAM5[Resource::*]", "Cost Explorer has no resources.")
        alerts.let_publish(report)
        # By then, most of yesterday has been billed.
        daily = events.Rule(self, "Daily", schedule=events.Schedule.cron(minute="0", hour="14"))
        daily.add_target(targets.LambdaFunction(self.report))
        if not config.emulator:
            self._budget()
            if config.anomaly_monitor != "off":
                self._anomalies()

    def _topic_policy(self) -> list[IConstruct]:
        return [*filter(None, [self._topic.node.try_find_child("Policy")])]

    def _budget(self) -> None:
        kind = budgets.CfnBudget
        subscriber = kind.SubscriberProperty(subscription_type="SNS", address=self._topic.topic_arn)
        budget = kind(
            self,
            "Budget",
            budget=kind.BudgetDataProperty(
                budget_type="COST",
                time_unit="MONTHLY",
                budget_limit=kind.SpendProperty(amount=self._config.monthly_budget_usd, unit="USD"),
                cost_filters={"TagKeyValue": [f"user:{COST_TAG}${self._stack}"]},
                cost_types=kind.CostTypesProperty(include_credit=False, include_refund=False),
            ),
            notifications_with_subscribers=[
                kind.NotificationWithSubscribersProperty(
                    notification=kind.NotificationProperty(
                        notification_type=basis,
                        comparison_operator="GREATER_THAN",
                        threshold=percent,
                        threshold_type="PERCENTAGE",
                    ),
                    subscribers=[subscriber],
                )
                for basis, percent in _BUDGET_ALERTS
            ],
        )
        budget.node.add_dependency(*self._topic_policy())

    def _anomalies(self) -> None:
        monitor = self._config.anomaly_monitor
        if monitor == "new":
            monitor = ce.CfnAnomalyMonitor(
                self,
                "Monitor",
                monitor_name=self._stack,
                monitor_type="DIMENSIONAL",
                monitor_dimension="SERVICE",
            ).attr_monitor_arn
        impact = {
            "Key": "ANOMALY_TOTAL_IMPACT_ABSOLUTE",
            "MatchOptions": ["GREATER_THAN_OR_EQUAL"],
            "Values": [str(self._config.daily_alert_usd)],
        }
        subscription = ce.CfnAnomalySubscription(
            self,
            "Anomalies",
            subscription_name=f"{self._stack}-{Stack.of(self).region}",
            monitor_arn_list=[monitor],
            frequency="IMMEDIATE",  # The only one that SNS can have.
            subscribers=[
                ce.CfnAnomalySubscription.SubscriberProperty(
                    type="SNS", address=self._topic.topic_arn
                )
            ],
            threshold_expression=json.dumps({"Dimensions": impact}),
        )
        subscription.node.add_dependency(*self._topic_policy())
