"""The cost report, against a stand-in for Cost Explorer and the emulator's SNS."""

import json
import uuid
from datetime import date

import boto3
import cost_report as daily
import pytest

from tests.support.cost_explorer import CLAUDE, CostExplorerStandIn
from tests.support.logs import invoke
from toolmask.operations.costs import cost_report

OURS = "toolmask-prod"


@pytest.fixture
def explorer(monkeypatch):
    with CostExplorerStandIn() as stand_in:
        monkeypatch.setenv("AWS_ENDPOINT_URL_COST_EXPLORER", stand_in.url)
        stand_in.daily = [
            (CLAUDE, OURS, 4),
            ("AWS Lambda", OURS, 0.5),
            (CLAUDE, "toolmask-dev", 70),
        ]
        stand_in.daily += [(CLAUDE, "", 800), ("Amazon EC2", "", 9000)]
        yield stand_in


@pytest.mark.parametrize(("today", "days"), [(date(2027, 3, 4), 3), (date(2027, 3, 1), 28)])
def test_it_has_this_stacks_lines_for_yesterday_and_its_month(explorer, today, days):
    report = cost_report(OURS, today)
    lines = [(line.service, line.day, line.month) for line in report.lines]
    assert lines == [(CLAUDE, 4, 4 * days), ("AWS Lambda", 0.5, 0.5 * days)]
    assert "Activate" not in report.text()


def test_until_the_tag_is_active_all_model_spend_counts_and_it_says_so(explorer):
    explorer.daily = [(CLAUDE, "", 6), ("Amazon Bedrock", "", 1), ("Amazon EC2", "", 9000)]
    report = cost_report(OURS, date(2027, 3, 2))
    assert (report.day_total, "Activate" in report.text()) == (7, True)


def test_a_stack_with_its_own_model_counts_no_bedrock_spend(explorer):
    explorer.daily = [("Amazon SageMaker", OURS, 27), (CLAUDE, "", 800)]
    assert cost_report(OURS, date(2027, 3, 2)).day_total == 27


def test_over_the_threshold_the_topic_gets_what_the_command_prints(
    explorer, ministack, monkeypatch
):
    monkeypatch.setenv("AWS_ENDPOINT_URL", ministack)
    sns, queue = boto3.client("sns"), boto3.resource("sqs").create_queue(QueueName=uuid.uuid4().hex)
    topic = sns.create_topic(Name=uuid.uuid4().hex)["TopicArn"]
    sns.subscribe(TopicArn=topic, Protocol="sqs", Endpoint=queue.attributes["QueueArn"])
    for threshold in ("5", "4"):
        for name, value in {"STACK": OURS, "TOPIC_ARN": topic, "THRESHOLD_USD": threshold}.items():
            monkeypatch.setenv(name, value)
        daily.handler({}, None)
    (message,) = [
        json.loads(m.body)
        for m in queue.receive_messages(MaxNumberOfMessages=10, WaitTimeSeconds=5)
    ]
    assert message["Subject"].startswith(f"{OURS} cost $4.50")
    assert message["Message"] == invoke("costs").stdout.strip()
