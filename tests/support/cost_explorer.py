"""Cost Explorer's GetCostAndUsage, which the emulator lacks. It gives one day to a page."""

from datetime import date, timedelta

from tests.support.standins import StandIn

CLAUDE = "Claude Haiku 5.5 (Amazon Bedrock Edition)"


class CostExplorerStandIn(StandIn):
    daily = ()
    """(service, the stack's tag, dollars), the same on every day."""

    def answer(self, path, headers, body, connection):
        assert [group["Key"] for group in body["GroupBy"]] == ["SERVICE", "toolmask-stack"]
        day = body.get("NextPageToken", body["TimePeriod"]["Start"])
        following = str(date.fromisoformat(day) + timedelta(days=1))
        groups = [
            {
                "Keys": [service, f"toolmask-stack${tag}"],
                "Metrics": {"UnblendedCost": {"Amount": str(dollars), "Unit": "USD"}},
            }
            for service, tag, dollars in self.daily
        ]
        page = {
            "ResultsByTime": [{"TimePeriod": {"Start": day, "End": following}, "Groups": groups}]
        }
        more = following < body["TimePeriod"]["End"]
        return 200, {}, page | ({"NextPageToken": following} if more else {})
