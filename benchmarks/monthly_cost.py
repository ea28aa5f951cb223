"""Each tier's monthly cost before model calls, from the resources in its template."""

import json
from collections import Counter
from collections.abc import Sequence

from benchmarks.loopback import scratch_folder
from benchmarks.scoring import print_table
from tests.support.assembly import synth
from toolmask.core.json_data import Json
from toolmask.telemetry.metrics import BROKEN_DOWN, Metric
from toolmask_cdk.tiers import TIERS

_DAYS, _SECONDS = 30, 30 * 86_400
# A request: the time that it holds the function, its items, and its lines of log.
_REQUEST_SECONDS, _STEP_KB, _LOG_KB = 5, 15, 3
_MODELS_AND_KEYS = 3
_STEADY_METRICS = 6  # The other basic ones are sent only when something fails.

# List prices in us-east-1, in dollars.
_LAMBDA_GB_SECOND, _WARM_GB_SECOND, _INVOCATION = 0.0000133334, 0.0000033334, 0.2e-6
_API_REQUEST, _TRACE, _LOG_GB = 3.5e-6, 5e-6, 0.5
_WRITE_KB, _READ_4_KB, _S3_GET = 0.625e-6, 0.125e-6, 0.4e-6
_METRIC, _ALARM_METRIC, _DASHBOARD = 0.3, 0.1, 3
_KMS_KEY, _SECRET, _COST_QUERY = 1, 0.4, 0.01


def monthly_cost(template: Json, requests_per_day: float) -> dict[str, float]:
    def each(kind: str) -> list[Json]:
        resources = template["Resources"].values()
        return [r.get("Properties", {}) for r in resources if r["Type"] == f"AWS::{kind}"]

    count = Counter(r["Type"].removeprefix("AWS::") for r in template["Resources"].values())
    requests = requests_per_day * _DAYS
    traced = min(requests, _SECONDS + 0.05 * (requests - _SECONDS))  # X-Ray's default sampling.
    gigabytes = max(function["MemorySize"] for function in each("Lambda::Function")) / 1024
    aliases = each("Lambda::Alias")
    warm = sum(
        a["ProvisionedConcurrencyConfig"]["ProvisionedConcurrentExecutions"] for a in aliases
    )
    watched = sum(json.dumps(alarm).count('"MetricName"') for alarm in each("CloudWatch::Alarm"))
    is_basic = "TOOLMASK_BASIC_METRICS" in json.dumps(template)
    metrics = _STEADY_METRICS if is_basic else len(Metric) + _MODELS_AND_KEYS * len(BROKEN_DOWN)
    return {
        "Lambda, running": requests
        * (_REQUEST_SECONDS * gigabytes * _LAMBDA_GB_SECOND + _INVOCATION),
        "Lambda, kept warm": warm * gigabytes * _SECONDS * _WARM_GB_SECOND,
        "API Gateway, DynamoDB, S3": requests
        * (_API_REQUEST + _STEP_KB * _WRITE_KB + 3 * _READ_4_KB + _S3_GET),
        "Logs and traces": requests * _LOG_KB * _LOG_GB / 2**20 + traced * _TRACE,
        "Metrics, if there are requests in every hour": metrics * _METRIC,
        "Alarms and dashboard": watched * _ALARM_METRIC
        + count["CloudWatch::Dashboard"] * _DASHBOARD,
        "KMS key, secret, cost report": count["KMS::Key"] * _KMS_KEY
        + count["SecretsManager::Secret"] * _SECRET
        + _DAYS * _COST_QUERY,
    }


def table_rows(tiers: Sequence[dict[str, float]]) -> list[list[str]]:
    rows = [[part, *(f"${costs[part]:.2f}" for costs in tiers)] for part in tiers[0]]
    return [*rows, ["**Total**", *(f"**${sum(costs.values()):.0f}**" for costs in tiers)]]


def main() -> None:
    with scratch_folder() as scratch:
        costs = [
            monthly_cost(
                synth(scratch / name, "us-east-1", f"tier={name}").template, tier.requests_per_day
            )
            for name, tier in TIERS.items()
        ]
    print_table(["A month", *TIERS], table_rows(costs))


if __name__ == "__main__":
    main()
