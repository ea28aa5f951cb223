"""The trained methods, through `train` and `Selector.load`."""

import copy
import json
import sys

import pytest

from tests.support.logs import invoke, shop_log, write_lines
from tests.support.processes import run
from tests.support.samples import MODEL, TOOLS, TOOLS_FILE, exchange, function, user
from tests.support.standins import saying
from toolmask import InputError, Reason, Selector
from toolmask.selection.methods.registry import METHODS

PURPLE = [user("Code purple on 1245")]
REFUND = [user("Refund order 1245"), *exchange("search_orders")]


def train(tmp_path, records, *options):
    log = write_lines(tmp_path / "log.jsonl", records)
    result = invoke("train", log, "--tools", TOOLS_FILE, "--out", tmp_path / "out", *options)
    return Selector.load(tmp_path / "out"), result


@pytest.mark.parametrize("method", METHODS)
def test_each_method_learns_what_no_description_says(artifacts, selector, method):
    assert selector.select(PURPLE, TOOLS).ranking[0][0] != "get_on_call"
    selection = Selector.load(artifacts(method)).select(PURPLE, TOOLS)
    assert (selection.reason, "get_on_call" in selection.names) == (Reason.SHORTLIST, True)
    assert len(selection.names) < 25
    assert sum(p for _, p in selection.ranking) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("method", ["fused", "dtdr-l", "dtdr-c"])
def test_the_next_tool_follows_from_the_calls_so_far(artifacts, method):
    trained = Selector.load(artifacts(method))
    for messages, expected in [
        (REFUND, "list_payments"),
        (REFUND + exchange("list_payments"), "create_refund"),
    ]:
        assert trained.select(messages, TOOLS[::-1]).ranking[0][0] == expected


@pytest.mark.parametrize("method", METHODS)
def test_a_tool_added_or_reworded_after_training_works_at_once(artifacts, method):
    trained, purpose = Selector.load(artifacts(method)), "Refund an order as store credit."
    added = trained.select(REFUND[:1], [function("credit_order", purpose), *TOOLS])
    assert (added.reason, "credit_order" in added.names) == (Reason.SHORTLIST, True)
    assert "translate_text" not in added.names
    reworded = copy.deepcopy(TOOLS)
    reworded[-2]["function"]["description"] = purpose
    assert reworded[-2]["function"]["name"] == "translate_text"
    if method != "less-is-more":  # Its list is five tools long, and the name still misleads.
        assert "translate_text" in trained.select(REFUND[:1], reworded).names


@pytest.mark.parametrize("method", METHODS)
def test_an_unfamiliar_request_gets_every_tool(artifacts, method):
    selection = Selector.load(artifacts(method)).select("Why did the dinosaurs die out?", TOOLS)
    assert (selection.reason, selection.tools) == (Reason.UNFAMILIAR_REQUEST, TOOLS)


@pytest.mark.parametrize("method", METHODS)
def test_each_method_serves_and_evaluates(artifacts, serve, bedrock, tmp_path, method):
    folder = artifacts(method)
    gateway = serve("--policy", "every-step", "--artifact", str(folder))
    gateway.openai().chat.completions.create(model=MODEL, messages=PURPLE, tools=TOOLS)
    assert bedrock.last.tool_names == Selector.load(folder).select(PURPLE, TOOLS).names
    log = write_lines(tmp_path / "log.jsonl", shop_log(range(500, 520)))
    report = json.loads(
        invoke("eval", log, "--tools", TOOLS_FILE, "--artifact", folder, "--json").stdout
    )
    assert (report["method"], report["overall"]["recall"] > 0.9) == (method, True)


def test_serving_any_method_imports_no_training_library(artifacts):
    program = (
        "import sys; from toolmask.cli import main, serve\n"
        "for folder in sys.argv[1:]: serve.make_app('--artifact', folder)\n"
        "print({'scipy', 'sklearn', 'torch'} & set(sys.modules))"
    )
    assert run(sys.executable, "-c", program, *map(artifacts, METHODS)).stdout == "set()\n"


def test_fused_falls_back_on_descriptions_for_a_topic_that_the_logs_lack(artifacts, selector):
    request = "Put a meeting on my calendar for Friday"
    assert (
        Selector.load(artifacts("fused")).select(request, TOOLS).names
        == selector.select(request, TOOLS).names
    )


def test_fused_shows_every_tool_for_text_that_it_cannot_read(artifacts):
    selection = Selector.load(artifacts("fused")).select("注文1245を返金して", TOOLS)
    assert (selection.reason, selection.tools) == (Reason.UNREADABLE_TEXT, TOOLS)


@pytest.mark.parametrize("conversations", [1, 10])
def test_with_too_few_logs_fused_keeps_the_untrained_shortlist(tmp_path, selector, conversations):
    trained, result = train(tmp_path, shop_log(range(conversations)))
    assert "untrained shortlist is kept" in result.stdout
    assert trained.select(REFUND, TOOLS).names == selector.select(REFUND, TOOLS).names


@pytest.mark.slow
def test_the_threshold_keeps_a_rare_branch_unless_recall_is_lowered(tmp_path):
    records = list(shop_log(range(400)))
    for record in records[::12]:  # About 3% of the steps, and nothing foretells them.
        record["messages"][1:3] = exchange("lookup_employee")
    fresh, share_shown = [record["messages"][:1] for record in shop_log(range(500, 600))], {}
    for recall in (0.99, 0.8):
        trained, _ = train(tmp_path, records, "--recall", recall)
        assert trained.artifact.measured["recall"] >= recall
        shown = ["lookup_employee" in trained.select(request, TOOLS).names for request in fresh]
        share_shown[recall] = sum(shown) / len(fresh)
    assert share_shown[0.99] > 0.67  # Or the branch alone would cost over 1% of the steps.
    assert share_shown[0.8] < 0.33


def test_logs_past_the_memory_limit_are_sampled_and_it_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr("toolmask.training.train.MOST_PAIRS", 50 * len(TOOLS))
    trained, result = train(tmp_path, shop_log(range(60)))
    assert "a random sample of the 60" in result.stdout
    assert trained.artifact.measured["steps"] < 60


def test_dtdr_refuses_logs_that_it_cannot_split(tmp_path):
    with pytest.raises(InputError, match="at least 4 different conversations"):
        train(tmp_path, shop_log(range(2)), "--method", "dtdr-c")


def test_less_is_more_shows_every_tool_after_a_failed_call(artifacts):
    trained = Selector.load(artifacts("less-is-more"))
    for result, reason in [('{"error": "no"}', "failed call"), ('{"error": null}', "shortlist")]:
        assert trained.select(PURPLE + exchange("get_on_call", result), TOOLS).reason == reason


def test_without_a_recommender_the_output_says_so(artifacts, serve):
    folder = str(artifacts("less-is-more"))
    assert (
        "own text" in invoke("select", "--tools", TOOLS_FILE, "--artifact", folder, "Hello").stdout
    )
    body = {"messages": "Hello", "tools": TOOLS}
    assert "own text" in serve("--artifact", folder).post("/v1/select", body).json()["note"]


def test_the_recommender_sees_no_tool_is_asked_once_and_is_counted(
    artifacts, serve, openai_server, capsys
):
    options = "--upstream", openai_server.url, "--recommender", "cheap"
    gateway = serve("--artifact", str(artifacts("less-is-more")), *options)
    capsys.readouterr()
    openai_server.script = [saying("Create a calendar event.\n\nList calendar events.")]
    for messages in ([user("Sort out Friday")], [user("Sort out Friday"), *exchange("calculate")]):
        answer = gateway.post("/v1/select", {"messages": messages, "tools": TOOLS}).json()
        assert "create_calendar_event" in [tool["function"]["name"] for tool in answer["tools"]]
        assert (answer["reason"], "note" in answer) == ("shortlist", False)
    (request,) = openai_server.requests
    assert (request.body["model"], request.tool_names) == ("cheap", [])
    records = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [record.get("recommender_input_tokens") for record in records] == [50, None]

    openai_server.script = [(500, {}, {})]
    failed = gateway.post("/v1/select", {"messages": "Another", "tools": TOOLS}).json()
    assert (failed["reason"], failed["tools"]) == ("selector failed", TOOLS)


def test_level_2_is_built_from_written_requests_with_no_logs(tmp_path, openai_server):
    tools = ["get_on_call", "create_incident"]
    entries = [
        {"request": "Code purple on the website", "tools": tools},
        {"request": "Code purple on the website now", "tools": tools},  # Too like the first.
        {"request": "Something else", "tools": ["no_such_tool"]},
    ]
    openai_server.script = [saying("\n".join(["```", *map(json.dumps, entries), "```"]))]
    options = "--method", "less-is-more", "--upstream", openai_server.url, "--recommender", "cheap"
    result = invoke("train", "--tools", TOOLS_FILE, "--out", tmp_path, *options)
    assert "wrote 1 requests, for 1,250 tokens in" in result.stdout
    assert len(openai_server.requests) == 11
    assert set(Selector.load(tmp_path).select("Code purple", TOOLS).names) >= set(tools)
