"""Once a day: sends the cost report to the alert topic, if yesterday was over the threshold."""

import os
from datetime import UTC, datetime

from toolmask.aws import aws_client
from toolmask.operations.costs import cost_report


def handler(event: object, context: object) -> None:
    report = cost_report(os.environ["STACK"], datetime.now(UTC).date())
    print(report.text())
    if report.day_total > (threshold := float(os.environ["THRESHOLD_USD"])):
        subject = (
            f"{report.stack} cost ${report.day_total:,.2f} on {report.day}, over ${threshold:,.0f}"
        )
        aws_client("sns").publish(
            TopicArn=os.environ["TOPIC_ARN"], Subject=subject, Message=report.text()
        )
