import json
from html.parser import HTMLParser

import numpy as np
import pytest

from tests.support.logs import invoke, shop_log, write_lines
from tests.support.prompt_cache import PromptCache
from tests.support.samples import MODEL, TOOLS, TOOLS_FILE, UNRELATED, exchange, function, user
from tests.support.standins import saying
from toolmask import InputError, Selector
from toolmask.evaluation.intervals import share

HOSTILE = "</td><script>alert(1)</script><img src=x>\x1b[2J"


@pytest.fixture
def evaluate(tmp_path, artifacts):
    def run(records, *options, method="fused"):
        log = write_lines(tmp_path / "log.jsonl", ({"tools": TOOLS} | r for r in records))
        return invoke("eval", log, "--artifact", artifacts(method), *options).stdout

    return run


def miss(number):
    return {"messages": [user(f"Refund order {number}"), *exchange(UNRELATED)]}


def test_the_figures_are_those_of_the_selectors_own_answers(evaluate, artifacts):
    plan = [user("Code purple on 9"), *exchange("get_on_call"), *exchange("create_incident")]
    report = json.loads(evaluate([{"messages": plan}, miss(2000)], "--json"))
    trained = Selector.load(artifacts("fused"))
    answers = [trained.select(m, TOOLS) for m in (plan[:1], plan[:3], "Refund order 2000")]
    missed_rank = [name for name, _ in answers[2].ranking].index(UNRELATED) + 1
    assert report["overall"] == pytest.approx(
        {
            "steps": 3,
            "recall": 2 / 3,
            "top_1": 2 / 3,
            "mrr": (2 + 1 / missed_rank) / 3,
            "f1": sum(2 / (len(answer.names) + 1) for answer in answers[:2]) / 3,
            "tools_shown": np.mean([len(answer.names) for answer in answers]),
            "tools_offered": 110,
            "tokens_shown": np.mean([answer.tokens_shown for answer in answers]),
            "tokens_offered": answers[0].tokens_offered,
        }
    )
    assert report["conversation_recall"]["value"] == 0.5
    assert {n: f["recall"] for n, f in report["by_plan_length"].items()} == {"1": 0, "2": 1}
    (missed,) = report["most_missed"]
    assert (missed["tool"], missed["examples"][0]["request"]) == (UNRELATED, "Refund order 2000")
    assert missed["examples"][0]["source"].endswith("log.jsonl:2")
    assert report["curve"][-1] == [1, 1]
    assert ["get_on_call", "create_incident"] in [edge[:2] for edge in report["transitions"]]


@pytest.mark.parametrize(
    ("records", "verdict"),
    [
        (list(shop_log(range(500, 600))), "Switch masking on"),
        (list(shop_log(range(500, 505))), "Too few steps to tell"),
        ([*shop_log(range(500, 520)), *map(miss, range(2000, 2005))], "it hides the needed tool"),
        ([miss(1) | {"tools": TOOLS[-10:]}], "toolmask would save nothing"),
        (list(shop_log(range(50))), "50 of 50 conversations were trained on"),
        (list(shop_log(range(50))), "Cannot tell"),
    ],
    ids=["on", "few", "misses", "no-saving", "warning", "trained-on"],
)
def test_the_verdict(evaluate, records, verdict):
    assert verdict in evaluate(records)


def test_the_bill_agrees_with_the_gateway_in_front_of_a_billing_model(
    evaluate, serve, bedrock, clock, artifacts
):
    logs = list(shop_log(range(500, 506)))
    bedrock.cache = PromptCache(clock)
    gateway = serve("--artifact", str(artifacts("fused")), clock=clock)
    for messages in (log["messages"] for log in logs):
        clock.now += 3600
        for end in range(1, len(messages), 2):
            body = {"model": MODEL, "messages": messages[:end], "tools": TOOLS}
            gateway.post("/v1/chat/completions", body)
    charges = json.loads(evaluate(logs, "--json", "--control", "0"))["bill"]["charges"]
    apart = charges["an hour apart"]
    assert apart["cheapest"]["dollars"] == pytest.approx(bedrock.cache.billed * 0.11e-6, rel=0.1)
    uncached = apart["all tools, no cache"]
    assert uncached["dollars"] == pytest.approx(uncached["tokens"] * 0.11e-6)
    assert apart["observe"] == uncached
    cached = [rows["all tools, cached"]["dollars"] for rows in charges.values()]
    assert uncached["dollars"] > cached[0] > cached[1]


def test_the_bill_counts_the_second_call_of_a_miss_and_needs_no_price(evaluate):
    bill = json.loads(evaluate([miss(1)], "--json", "--model", "local"))["bill"]
    once = json.loads(evaluate([miss(1)], "--json", "--pin", UNRELATED))["bill"]
    missed, hit = (b["charges"]["back to back"]["every-step"] for b in (bill, once))
    assert (missed["recall"], hit["recall"], missed["dollars"]) == (0, 1, None)
    assert missed["tokens"] > 2 * hit["tokens"]


def test_what_was_left_out_is_in_the_report(evaluate):
    records = [miss(1), {"a": 1}, {"messages": [user("Hello"), *exchange("retired")]}]
    first, second = json.loads(evaluate(records, "--json"))["warnings"]
    assert ("not offered are left out: 1" in first, "left out: 1" in second) == (True, True)
    with pytest.raises(InputError, match="give --tools"):
        evaluate([miss(1) | {"tools": []}])


def test_the_recommenders_cost_is_counted(evaluate, openai_server):
    openai_server.script = [saying("Refund a payment.")] * 2
    options = "--upstream", openai_server.url, "--recommender", "cheap"
    assert "100 in, 20 out" in evaluate([miss(1), miss(2)], *options, method="less-is-more")


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


def test_the_page_is_self_contained_and_log_text_stays_text(tmp_path):
    tools = [*TOOLS, function("<b>zap</b>", "Polishes the telescope mirror.")]
    request = f"Find order 5 and refund the payment of the order {HOSTILE} \ud83d"
    record = {"messages": [user(request), *exchange("<b>zap</b>")], "tools": tools}
    log = write_lines(tmp_path / "log.jsonl", [record])
    printed = invoke("eval", log, "--html", tmp_path / "report.html").stdout
    page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert HOSTILE in page.text
    assert "(start) then <b>zap</b>: 1" in page.text
    assert {"polyline", "circle", "path"} <= page.tags
    assert not {"script", "img", "b", "link"} & page.tags
    assert not {"src", "href"} & page.attributes
    assert ("<script>" in printed, "\x1b" in printed) == (True, False)


def test_the_catalog_may_lie_in_the_folder_of_logs(tmp_path):
    write_lines(tmp_path / "log.jsonl", shop_log([1]))
    (tmp_path / "tools.json").write_bytes(TOOLS_FILE.read_bytes())
    assert "Left out: 0" in invoke("eval", tmp_path, "--tools", tmp_path / "tools.json").stderr


def test_an_interval_is_wilsons_and_widens_when_misses_go_together():
    hits = [False] * 10 + [True] * 90
    apart, together = share(hits, range(100)), share(hits, [n // 10 for n in range(100)])
    assert (apart.low, apart.high) == pytest.approx((0.8256, 0.9448), abs=1e-4)
    assert together.low < 0.65
    assert share([True] * 10, range(10)).low == pytest.approx(0.7225, abs=1e-4)
