"""`train --imagine`, and the first day without it."""

import pytest

from tests.support.logs import invoke
from tests.support.samples import TOOLS, TOOLS_FILE, UNRELATED, exchange, function, user
from tests.support.turns import Turn
from toolmask import InputError, Reason, Selector, ToolmaskError

THINGS = ("a lamp", "two chairs", "the blue kettle", "my winter coat", "some old books", "a desk")
OPENINGS = (
    "where is",
    "track down",
    "has anyone seen",
    "customer wants news of",
    "chase",
    "status:",
)
PLANS = "Here you are:\n```\n" + "\n".join(
    f"{n}. {opening} {thing} => search_orders no_such_tool {UNRELATED} {UNRELATED}"
    for n, (opening, thing) in enumerate(zip(OPENINGS, THINGS, strict=True))
)


@pytest.fixture
def imagine(openai_server, tmp_path):
    options = "--imagine", "gpt-5.4", "--upstream", openai_server.url, "--out", tmp_path
    return lambda: invoke("train", "--tools", TOOLS_FILE, *options)


def test_imagined_plans_teach_the_unspoken_step_and_leave_repeats_and_recall_alone(
    imagine, openai_server, tmp_path, selector
):
    openai_server.respond = lambda _: Turn([], PLANS)
    said = imagine().stderr
    assert said.index("will take about") < said.index("Imagining") and "or $" in said
    assert "not in the catalog: 6" in said
    trained, asked = Selector.load(tmp_path), [user("where is a sofa"), *exchange("search_orders")]
    before, after = (dict(each.select(asked, TOOLS).ranking) for each in (selector, trained))
    assert after[UNRELATED] > 20 * before[UNRELATED]
    asked += exchange("search_orders")
    assert trained.select(asked, TOOLS).ranking[0][0] == "search_orders"
    assert (
        trained.artifact.parameters["threshold"] == 0 and "recall" not in trained.artifact.measured
    )


def test_a_run_that_failed_goes_on_where_it_stopped(imagine, openai_server):
    answers = iter([Turn([], PLANS)] * 5)
    openai_server.respond = lambda _: next(answers, (400, {}, {"error": {"message": "no more"}}))
    with pytest.raises(ToolmaskError):
        imagine()
    openai_server.requests, openai_server.respond = [], lambda _: Turn([], PLANS)
    assert ("earlier run: 5" in imagine().stderr, len(openai_server.requests)) == (True, 6)


def test_a_model_that_writes_no_plan_writes_no_artifact(imagine, openai_server, tmp_path):
    openai_server.respond = lambda _: Turn([], "I cannot.")
    with pytest.raises(InputError, match="no usable plan"):
        imagine()
    assert not [*tmp_path.iterdir()]


def test_the_requests_verb_picks_among_tools_of_one_noun(selector):
    own = [
        function(f"{verb}_tweet", f"{verb.title()} a tweet.") for verb in ("get", "post", "delete")
    ]
    for verb in ("get", "post", "delete"):
        assert (
            selector.select(f"{verb.title()} a tweet", TOOLS + own).ranking[0][0] == f"{verb}_tweet"
        )


def test_a_file_that_is_to_be_saved_implies_the_tool_that_writes_files(selector):
    tools = [*TOOLS, function("fs__write_file", "Overwrites the given path.")]
    asked = [user("List low stock and save it to ~/stock.md"), *exchange("list_low_stock")]
    assert "fs__write_file" in dict(selector.select(asked, tools).ranking[:5])


def test_a_later_clause_comes_up_once_the_first_is_done(selector):
    asked = [user("Cancel order 7, and then post a chat message about it")]
    assert selector.select(asked, TOOLS).ranking[0][0] != "post_chat_message"
    assert (
        selector.select([*asked, *exchange("cancel_order")], TOOLS).ranking[0][0]
        == "post_chat_message"
    )


def test_a_vague_request_with_one_telling_word_is_masked(selector):
    tools = [*TOOLS, function("list_dependabot_alerts", "Lists a repository's alerts.")]
    selection = selector.select("any dependabot stuff on acme/web?", tools)
    assert (selection.reason, selection.ranking[0][0]) == (
        Reason.SHORTLIST,
        "list_dependabot_alerts",
    )


@pytest.mark.parametrize("method", ["fused", "dtdr-l", "dtdr-c"])
def test_another_agents_artifact_is_as_good_as_none(artifacts, selector, method):
    tools = [
        TOOLS[0],
        *(function(f"tune_{kind}", f"Tunes a {kind}.") for kind in ("piano", "harp", "engine")),
    ]
    theirs = Selector.load(artifacts(method)).select("Tune my harp", tools)
    assert theirs == selector.select("Tune my harp", tools)
