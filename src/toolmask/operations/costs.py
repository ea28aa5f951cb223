"""What a deployment has cost, according to Cost Explorer."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta

from toolmask.aws import aws_client, explained
from toolmask.core.json_data import Json
from toolmask.core.stack_names import COST_TAG

_UNTAGGED_NOTE = (
    f"No model spend carries the tag {COST_TAG}, so all of the account's untagged model spend is "
    "counted. Activate that cost allocation tag in the Billing console; it takes a day, and does "
    "not reach back. Until then the budget sees nothing."
)


@dataclass(frozen=True, slots=True)
class Line:
    service: str
    day: float
    month: float
    tagged: bool


@dataclass(frozen=True, slots=True)
class CostReport:
    stack: str
    day: date
    lines: list[Line]

    @property
    def day_total(self) -> float:
        return sum(line.day for line in self.lines)

    def text(self) -> str:
        rows = [
            (line.service + ("" if line.tagged else ", untagged"), line.day, line.month)
            for line in self.lines
        ]
        rows.append(("Total", self.day_total, sum(line.month for line in self.lines)))
        width = max(len(name) for name, *_ in rows)
        table = [f"{name:{width}}  {day:>10,.2f}  {month:>13,.2f}" for name, day, month in rows]
        note = [] if all(line.tagged for line in self.lines) else ["", _UNTAGGED_NOTE]
        header = f"{'':{width}}  {self.day}  Month to then"
        return "\n".join([f"Costs of {self.stack}, in US dollars", "", header, *table, *note])


def cost_report(stack: str, today: date) -> CostReport:
    """Reports yesterday and its month. AWS charges a cent for each page that is read."""
    day = today - timedelta(days=1)
    days: dict[tuple[str, bool], dict[str, float]] = defaultdict(dict)
    with explained("read Cost Explorer"):
        for start, group in _groups(day.replace(day=1), today):
            service, tag = group["Keys"][0], group["Keys"][1].partition("$")[2]
            if tag == stack or (not tag and _is_model(service)):
                days[service, bool(tag)][start] = float(group["Metrics"]["UnblendedCost"]["Amount"])
    lines = [
        Line(service, amounts.get(day.isoformat(), 0), sum(amounts.values()), tagged)
        for (service, tagged), amounts in days.items()
    ]
    # Once our own model is tagged, the untagged calls are someone else's.
    own = [line.service for line in lines if line.tagged]
    if any(_is_model(service) or "SageMaker" in service for service in own):
        lines = [line for line in lines if line.tagged]
    return CostReport(stack, day, sorted(lines, key=lambda line: -line.month))


def _is_model(service: str) -> bool:
    """Claude is billed by the Marketplace, as in "Claude Sonnet 5.5 (Amazon Bedrock Edition)"."""
    return "Bedrock" in service


def _groups(start: date, end: date) -> Iterator[tuple[str, Json]]:
    explorer = aws_client("ce", region="us-east-1")
    page: Json = {}
    while True:
        answer = explorer.get_cost_and_usage(
            TimePeriod={"Start": start.isoformat(), "End": end.isoformat()},
            Granularity="DAILY",
            Metrics=["UnblendedCost"],
            GroupBy=[{"Type": "DIMENSION", "Key": "SERVICE"}, {"Type": "TAG", "Key": COST_TAG}],
            # Credits would hide what the traffic costs.
            Filter={"Not": {"Dimensions": {"Key": "RECORD_TYPE", "Values": ["Credit", "Refund"]}}},
            **page,
        )
        for result in answer["ResultsByTime"]:
            yield from ((result["TimePeriod"]["Start"], group) for group in result["Groups"])
        if not answer.get("NextPageToken"):
            return
        page = {"NextPageToken": answer["NextPageToken"]}
