"""The base install, outside the checkout."""

import json
import shutil
import sys

import pytest

from tests.support.processes import ROOT, run
from tests.support.samples import REFUND, TOOLS, TOOLS_FILE

pytestmark = pytest.mark.slow


def wheel(folder):
    run("uv", "build", "--quiet", "--out-dir", folder)
    return next(folder.glob("*.whl"))


def git_url(folder):
    """A repository of what a commit would hold now, so that uncommitted work is tested too."""
    for name in run("git", "ls-files", "-co", "--exclude-standard").stdout.splitlines():
        if (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    settings = "-c", "user.name=test", "-c", "user.email=test@example.com"
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Snapshot"]):
        run("git", *settings, *command, cwd=folder)
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_select_works_and_the_rest_name_their_extras(tmp_path, source, artifacts, training_log):
    venv = tmp_path / "venv"
    requirement = source(tmp_path / "source")
    run("uv", "venv", "--quiet", "--python", sys.executable, venv)
    run("uv", "pip", "install", "--quiet", "--python", venv, requirement, cwd=tmp_path)

    toolmask = venv / "bin/toolmask"
    selected = run(toolmask, "select", "--tools", TOOLS_FILE, REFUND, cwd=tmp_path)
    assert "create_refund" in selected.stdout

    arguments = "--tools", TOOLS_FILE, "--artifact", artifacts("fused")
    assert "Recall per step" in run(toolmask, "eval", training_log, *arguments, cwd=tmp_path).stdout

    installed = run("uv", "pip", "freeze", "--python", venv).stdout
    assert not [n for n in ("boto3", "scipy", "starlette", "aws-cdk", "torch") if n in installed]
    (line,) = run(toolmask, "serve", cwd=tmp_path, check=False).stderr.splitlines()
    assert 'pip install ".[serve]"' in line
    (line,) = run(toolmask, "train", "--out", "x", cwd=tmp_path, check=False).stderr.splitlines()
    assert 'pip install ".[train]"' in line
    (line,) = run(venv / "bin/python", "-m", "infra.app", check=False).stderr.splitlines()
    assert 'pip install ".[cdk]"' in line


def test_the_cdk_extra_alone_can_synthesize(tmp_path):
    python = tmp_path / "venv/bin/python"
    run("uv", "venv", "--quiet", "--python", sys.executable, tmp_path / "venv")
    run("uv", "pip", "install", "--quiet", "--python", python, "--editable", ".[cdk]")
    env = {"CDK_DEFAULT_REGION": "us-east-1", "CDK_OUTDIR": tmp_path / "out"}
    run(python, "-m", "infra.app", env=env | {"CDK_CONTEXT_JSON": '{"compute": "eks"}'})
    assert (tmp_path / "out/toolmask-prod.template.json").exists()


@pytest.mark.system
def test_it_installs_and_ranks_alike_beside_litellm_transformers_strands_and_langchain(
    tmp_path, selector
):
    venv, others = (
        tmp_path / "venv",
        ("litellm>=1.115", "transformers>=5.27", "strands-agents>=1.70", "langchain>=1.7"),
    )
    run("uv", "venv", "--quiet", "--python", sys.executable, venv)
    ours = f"{wheel(tmp_path / 'source')}[serve,train,mcp]"
    run("uv", "pip", "install", "--quiet", "--python", venv, ours, *others, cwd=tmp_path)
    run("uv", "pip", "check", "--python", venv, cwd=tmp_path)
    asked = f"{REFUND}. {'Très long, ' * 300}"
    answer = run(
        venv / "bin/toolmask", "select", "--json", "--tools", TOOLS_FILE, asked, cwd=tmp_path
    )
    assert dict(json.loads(answer.stdout)["ranking"]) == pytest.approx(
        dict(selector.select(asked, TOOLS).ranking), rel=0.25
    )
