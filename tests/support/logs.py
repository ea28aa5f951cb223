"""Made-up logs with habits that no description gives away, and a way to run commands on them."""

import json
import random

from click.testing import CliRunner

from tests.support.samples import assistant, exchange, user
from toolmask.cli.main import toolmask

PLANS = {
    "Refund order {n}": ["search_orders", "list_payments", "create_refund"],
    "Where is the parcel for order {n}?": ["search_orders", "list_shipments", "track_shipment"],
    "Code purple on {n}": ["get_on_call", "create_incident"],
    "Do the usual for ticket {n}": ["get_ticket", "assign_ticket"],
}
OPENINGS = ["", "Hello. ", "Quick one: ", "When you can: ", "Urgent! "]


def shop_log(numbers):
    for number in numbers:
        choose = random.Random(number).choice
        request, plan = choose(list(PLANS.items()))
        calls = [message for name in plan for message in exchange(name)]
        text = choose(OPENINGS) + request.format(n=choose(range(1000, 10_000)))
        yield {"messages": [user(text), *calls, assistant("Done.")]}


def write_lines(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def invoke(*arguments):
    """Runs a command in this process, where the imports are already paid for."""
    result = CliRunner().invoke(toolmask, [str(a) for a in arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result
