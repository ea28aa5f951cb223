"""The encoders that a user exports."""

import json
import shutil

import pytest

from tests.support.emulator import upload
from tests.support.logs import invoke
from tests.support.processes import ROOT, toolmask
from tests.support.samples import TOOLS, TOOLS_FILE
from toolmask import Selector, SetupError

MULTILINGUAL, MPNET = "paraphrase-multilingual-MiniLM-L12-v2", "all-mpnet-base-v2"
JAPANESE = ROOT / "examples/requests-ja.jsonl"


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def export(name):
    python = ROOT / "build/exporter/bin/python"
    assert python.exists(), "run .ci/install-exporter first"
    toolmask("export-encoder", name, "--python", python)


def test_an_encoder_that_is_not_exported_yet_gives_the_command():
    with pytest.raises(SetupError, match=f"run `toolmask export-encoder {MPNET}`"):
        Selector(encoder=MPNET)


def test_another_encoders_folder_is_refused(encoder_files):
    with pytest.raises(SetupError, match=f"does not match its pinned checksum for {MPNET}"):
        Selector(encoder=MPNET, encoder_dir=encoder_files.tokenizer.parent)


def test_a_failed_export_leaves_no_encoder(tmp_path):
    with pytest.raises(SetupError, match="failed"):
        invoke("export-encoder", MPNET, "--python", shutil.which("false"), "--out", tmp_path)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.system
def test_japanese_requests_find_english_tools_with_an_artifact_from_s3(tmp_path, ministack, bucket):
    export(MULTILINGUAL)
    invoke("train", "--tools", TOOLS_FILE, "--encoder", MULTILINGUAL, "--out", tmp_path / "out")
    upload(ministack, bucket, "ja", tmp_path / "out")
    shutil.rmtree(tmp_path / "cache")  # The artifact carries its encoder.
    options = "--tools", TOOLS_FILE, "--artifact", f"s3://{bucket}/ja", "--json"
    figures = json.loads(invoke("eval", JAPANESE, *options).stdout)["overall"]
    assert figures["steps"] >= 100
    assert figures["recall"] >= 0.95
    assert figures["tokens_shown"] <= figures["tokens_offered"] / 2


@pytest.mark.system
def test_mpnet_selects():
    export(MPNET)
    selection = Selector(encoder=MPNET).select("Track the shipment and send an SMS about it", TOOLS)
    assert (selection.reason, selection.ranking[0][0]) == ("shortlist", "track_shipment")
