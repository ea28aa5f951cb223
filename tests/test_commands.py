"""Catalogs, logs and artifacts as the commands really meet them."""

import gzip
import json
import random
import shutil
import sys
import tracemalloc

import pytest

from tests.support.logs import invoke, shop_log, write_lines
from tests.support.processes import ROOT, toolmask
from tests.support.samples import (
    MCP_TOOLS,
    NAMES,
    REFUND,
    TOOLS,
    TOOLS_FILE,
    UNRELATED,
    assistant,
    exchange,
    function,
    user,
)
from tests.support.turns import Said, message_events
from toolmask import InputError, Selector, SetupError
from toolmask.selection.encoder import Encoder


def mcp(*names):
    return [{"name": name, "description": f"Does {name}.", "inputSchema": {}} for name in names]


def ranked(*arguments):
    answer = json.loads(invoke("select", "--json", *arguments, "List the roles").stdout)
    return sorted(name for name, _ in answer["ranking"])


def report(path, *options):
    return json.loads(invoke("eval", path, "--tools", TOOLS_FILE, "--json", *options).stdout)


def test_several_files_and_a_folder_make_one_catalog(tmp_path):
    iam, eks = tmp_path / "iam.json", tmp_path / "eks.json"
    iam.write_text(json.dumps({"tools": mcp("list_roles", "get_policy")}))
    eks.write_text(json.dumps([function("list_pods"), function("get_policy")]))
    (tmp_path / "notes.txt").write_text("Not a catalog")
    names = ["eks__get_policy", "iam__get_policy", "list_pods", "list_roles"]
    assert ranked("--tools", iam, "--tools", eks) == names
    assert ranked("--tools", tmp_path) == ranked("--tools", tmp_path, "--tools", iam) == names


@pytest.mark.parametrize(
    "content",
    [
        [
            {"name": "IAM", "description": "A", "tools": {"iam": {"tools": mcp("a", "b")}}},
            {"name": "EKS", "description": "B", "tools": {"eks": {"tools": mcp("b")}}},
        ],
        [{"name": "iam", "tools": mcp("a", "b")}, {"name": "eks", "tools": mcp("b")}],
        {"iam": {"tools": mcp("a", "b")}, "eks": {"tools": mcp("b")}},
    ],
    ids=["livemcpbench", "list", "object"],
)
def test_a_list_of_servers_gives_their_tools(tmp_path, selector, content):
    (tmp_path / "tools.json").write_text(json.dumps(content))
    assert ranked("--tools", tmp_path / "tools.json") == ["a", "eks__b", "iam__b"]
    assert selector.select("Hello", content).offered == ["a", "iam__b", "eks__b"]


def test_an_mcp_configuration_is_named_as_one(tmp_path):
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"a": {"command": "a"}}}))
    with pytest.raises(InputError, match=r"mcp\.json: this is an MCP configuration"):
        ranked("--tools", tmp_path / "mcp.json")


def test_pinned_tools_count_in_recall_and_the_verdict(tmp_path):
    records = [{"messages": [user(f"{REFUND} {n}"), *exchange(UNRELATED)]} for n in range(5)]
    log = write_lines(tmp_path / "log.jsonl", records)
    options = "--no-learn", "--model", "mistral.ministral-3-3b-instruct"
    plain, pinned = report(log, *options), report(log, *options, "--pin", f"a,{UNRELATED}")
    assert (plain["overall"]["recall"], "lacks the needed tool" in plain["verdict"]) == (0, True)
    assert (pinned["overall"]["recall"], pinned["most_missed"]) == (1, [])
    assert "lacks the needed tool" not in pinned["verdict"]
    assert pinned["overall"]["tools_shown"] == plain["overall"]["tools_shown"] + 1


def test_over_the_long_prompt_tier_the_ratio_is_that_of_the_dollars(tmp_path):
    system = {"role": "system", "content": "word " * 74_000}  # With all tools, just over the tier.
    records = [{"messages": [system, user(REFUND), *exchange("search_orders")]}]
    charges = report(write_lines(tmp_path / "log.jsonl", records), "--cached")["bill"]["charges"]
    # A list of its own gets under the tier. But it writes the prompt, which a busy baseline reads.
    cold, busy = (charges[spacing]["every-step"] for spacing in ("an hour apart", "back to back"))
    assert (cold["ratio"], cold["token_ratio"]) == pytest.approx((0.185, 0.925), rel=0.03)
    assert (busy["ratio"], busy["token_ratio"]) == pytest.approx((2.27, 11.36), rel=0.03)
    for rows in charges.values():
        baseline = rows["all tools, cached"]["dollars"]
        assert all(r["ratio"] == pytest.approx(r["dollars"] / baseline) for r in rows.values())


def test_train_says_when_it_falls_short_of_the_target(tmp_path, training_log):
    choose = random.Random(0).choice
    records = [{"messages": [user(f"{REFUND} {n}"), *exchange(choose(NAMES))]} for n in range(60)]
    log = write_lines(tmp_path / "log.jsonl", records)
    short, enough = (
        invoke("train", each, "--tools", TOOLS_FILE, "--out", tmp_path / "out").stdout
        for each in (log, training_log)
    )
    assert ("short of the target of 99.0%" in short, "short of" in enough) == (True, False)


def test_messages_with_opentelemetry_parts_are_read(selector):
    parts = [
        {"role": "user", "parts": [{"type": "text", "content": REFUND}]},
        {"role": "assistant", "parts": [{"type": "tool_call", "id": "1", "name": "search_orders"}]},
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": "1", "response": "ok"}]},
    ]
    plain = [user(REFUND), *exchange("search_orders")]
    assert selector.select(parts, TOOLS).ranking == selector.select(plain, TOOLS).ranking
    with pytest.raises(InputError, match="is not OpenTelemetry's"):
        selector.select([{"role": "user", "parts": [{"functionCall": {}}]}], TOOLS)


WHOLE = [{"messages": [user(f"返金 {n}"), *exchange("search_orders")]} for n in range(3)]
LINES = [json.dumps(record, ensure_ascii=False).encode() for record in WHOLE]
CUT = LINES[2][: LINES[2].index("返".encode()) + 1]


@pytest.mark.parametrize(
    "content",
    [
        b"\n".join([*LINES[:2], CUT]),
        b"\n".join([LINES[0], CUT, LINES[1]]),
        gzip.compress(b"\n".join([CUT, *LINES[:2]])),
        b"[\n" + b",\n".join([*LINES[:2], CUT]),
        b"\n".join([LINES[0], b'[{"role": "user"},', LINES[1]]),
        b"\n".join([*LINES[:2], LINES[2].replace("返".encode(), b"\xe9")]),
        b"\n".join(LINES).decode().encode("utf-16")[:-21],
    ],
    ids=["end", "middle", "start", "array", "bare", "latin-1", "utf-16"],
)
def test_a_record_that_is_cut_is_left_out_and_the_run_goes_on(tmp_path, content):
    (tmp_path / "log").write_bytes(content)
    found = report(tmp_path / "log", "--cached", "--system-tokens", "100")
    assert found["conversations"] == 2
    assert found["warnings"] == [
        "so few conversations give only a rough figure",
        "records that could not be used are left out: 1",
    ]


@pytest.mark.parametrize("as_array", [False, True])
def test_a_log_is_never_in_memory_whole(tmp_path, as_array):
    """Its records repeat one conversation, so what is kept of it is small."""
    request = {"messages": [user(REFUND)], "padding": "x" * 200_000}
    line = json.dumps({"request": request, "response": exchange("search_orders")[0]})
    text = f"[{','.join([line] * 300)}]" if as_array else f"{line}\n" * 300
    (tmp_path / "log").write_text(text)
    size, text = len(text), None
    report(write_lines(tmp_path / "warm-up", shop_log([1])))
    tracemalloc.start()
    try:
        assert report(tmp_path / "log")["overall"]["steps"] == 1
        assert tracemalloc.get_traced_memory()[1] < size / 3
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("edit", [lambda t: t[:-1], lambda t: t[1:], lambda t: t[::-1]])
@pytest.mark.parametrize("kind", ["fused", "dtdr-l", "released"])
def test_a_manifest_whose_tools_were_edited_is_refused(tmp_path, artifacts, kind, edit):
    source = ROOT / "tests/stored/artifact-1" if kind == "released" else artifacts(kind)
    folder = shutil.copytree(source, tmp_path / "copy")
    manifest = json.loads((folder / "manifest.json").read_text())
    (folder / "manifest.json").write_text(json.dumps(manifest | {"tools": edit(manifest["tools"])}))
    with pytest.raises(SetupError, match="its tools do not match"):
        Selector.load(folder)


def test_catalogs_in_rotation_are_each_worked_out_once(selector):
    """Counted in calls of Python functions, which unlike seconds do not vary."""
    catalogs = [[*MCP_TOOLS[:70], *mcp(f"tenant_{n}")] for n in range(40)]

    def calls(some):
        count = []
        for profile in (None, lambda *_: count.append(1)):
            sys.setprofile(profile)
            for catalog in some:
                selector.select(REFUND, catalog)
        sys.setprofile(None)
        return len(count) / len(some)

    assert calls(catalogs) < 1.5 * calls(catalogs[:4])


def test_text_counts_alike_in_a_message_and_in_a_tool(tmp_path):
    def tokens(said, described):
        record = {"messages": [user(said), *exchange("a"), assistant("Done")]}
        record["tools"] = [function("a", described)]
        found = json.loads(invoke("eval", write_lines(tmp_path / "log", [record]), "--json").stdout)
        return found["bill"]["charges"]["back to back"]["observe"]["tokens"]

    japanese = "語" * 1000
    assert tokens(japanese, "") == pytest.approx(tokens("", japanese), abs=4)
    assert 1400 < tokens(japanese, "") - tokens("", "") <= 2000  # It is sent twice.


def test_the_variable_takes_a_folder(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(mcp("a")))
    assert "1 of 1 tools" in toolmask("select", "Hello", env={"TOOLMASK_TOOLS": tmp_path}).stdout


def test_a_streamed_invoke_log_has_its_reply(tmp_path):
    said = Said(
        "",
        [("1", "get_order", {"id": 7})],
        None,
        {"inputTokens": 1, "cacheReadInputTokens": 0, "outputTokens": 1},
    )
    record = {
        "schemaType": "ModelInvocationLog",
        "input": {"inputBodyJson": {"messages": [user("Show order 7")]}},
        "output": {"outputBodyJson": [*message_events(said, "m")]},
    }
    log = write_lines(tmp_path / "log.jsonl", [record])
    assert json.loads(invoke("eval", log, "--tools", TOOLS_FILE, "--json").stdout)[
        "transitions"
    ] == [[None, "get_order", 1]]


def test_a_later_command_does_not_embed_the_catalog_again(monkeypatch):
    embedded, encode = [], Encoder.encode
    monkeypatch.setattr(Encoder, "encode", lambda e, text: embedded.append(text) or encode(e, text))
    first = invoke("select", "--json", "--tools", TOOLS_FILE, "Hello").stdout
    assert len(embedded) > 2 * len(TOOLS)
    embedded.clear()
    assert invoke("select", "--json", "--tools", TOOLS_FILE, "Hello").stdout == first
    assert len(embedded) == 3  # The request, and a text of each of two parts for its width.
