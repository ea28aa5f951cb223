"""The bundle, built for this machine, through a device's whole life. systemd is a stand-in."""

import os
import platform
import shutil
import signal
import sys
import tarfile
from contextlib import suppress

import httpx2
import pytest

from tests.support.agents import ConverseAgent, OpenAIAgent
from tests.support.environment import CLOSED_PORT_URL, pointed_at
from tests.support.gateway import Clients
from tests.support.logs import invoke
from tests.support.processes import free_port, run, toolmask
from toolmask import Selector
from toolmask.core.release import Release
from toolmask.stores.releases import Releases
from toolmask.stores.s3 import S3

pytestmark = pytest.mark.slow

THIS_MACHINE = "--machine", platform.machine(), "--python", "{}.{}".format(*sys.version_info)
SYSTEMCTL = """#!/bin/sh
cd "$(dirname "$0")"
echo "$1" >>calls
case $1 in
enable) ln -sf "$2" unit ;;
restart)
  if [ -f fail-once ]; then rm fail-once; echo "Job failed" >&2; exit 1; fi
  [ ! -f pid ] || kill -9 "$(cat pid)"
  $(sed -n 's/^ExecStart=//p' unit) >log 2>&1 &
  echo $! >pid ;;
esac
"""


def script(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def unpacked(archive):
    with tarfile.open(archive) as packed:
        packed.extractall(archive.parent / "un packed", filter="tar")
    return archive.parent / "un packed/toolmask-edge"


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def publish(url, folder):
    releases, version = Releases(url, S3()), Selector.load(folder).version
    releases.upload(folder, version)
    releases.change(lambda release: Release((*release.versions, version)))
    return version


@pytest.fixture(scope="module")
def bundle(artifacts, tmp_path_factory):
    archive = tmp_path_factory.mktemp("bundle") / "edge.tar.gz"
    invoke("edge", "build", "--artifact", artifacts("fused"), "--out", archive, *THIS_MACHINE)
    folder = unpacked(archive)
    (folder / "app/numpy.py").write_text("raise SystemExit('left by an earlier bundle')")
    return folder


class Device:
    def __init__(self, folder, bundle):
        self.prefix, self.programs, self._bundle = folder / "opt", folder / "bin", bundle
        script(self.programs / "systemctl", SYSTEMCTL)
        script(self.programs / "python3", f'#!/bin/sh\nexec {sys.executable} "$@"\n')
        self._env = {"PATH": f"{self.programs}:/usr/bin:/bin", "HOME": folder}
        self.port = free_port()
        self.clients = Clients(f"http://127.0.0.1:{self.port}")

    def install(self, *options, bundle=None, check=True, **env):
        command = (bundle or self._bundle) / "install.sh", "--prefix", self.prefix, *options
        return run(*command, env=self._env | env, check=check, umask=0o077)

    def toolmask(self, *arguments, check=True, **env):
        return run(self.prefix / "current/toolmask", *arguments, env=self._env | env, check=check)

    @property
    def serving(self):
        return httpx2.get(f"{self.clients.url}/health").json()["artifact"]

    @property
    def state(self):
        links = [(self.prefix / name).resolve() for name in ("current", "previous")]
        return links, {*self.prefix.glob("releases/*")}, (self.prefix / "settings.env").read_text()


@pytest.fixture
def device(tmp_path, bundle):
    yield Device(tmp_path, bundle)
    with suppress(FileNotFoundError, ProcessLookupError):
        os.kill(int((tmp_path / "bin/pid").read_text()), signal.SIGKILL)
    shutil.rmtree(tmp_path / "opt", ignore_errors=True)


def test_it_installs_serves_upgrades_and_undoes_a_bad_upgrade(device, openai_server, artifacts):
    version, model = Selector.load(artifacts("fused")).version, "qwen3:4b$(id)"
    done = device.install("--upstream", openai_server.url, "--model", model, "--port", device.port)
    assert done.stdout == f"{version} is serving at {device.clients.url}.\n"
    for kind in (OpenAIAgent, ConverseAgent):
        openai_server.script = [[]]
        assert kind(device.clients).ask("Refund order 1234").text
        assert openai_server.last.body["model"] == model
        assert openai_server.last.tool_names[0] == "search_orders"
    settings, first = device.prefix / "settings.env", (device.prefix / "current").resolve()
    assert not (first / "site/numpy.py").exists()
    assert settings.stat().st_mode & 0o077 == 0
    assert all(path.stat().st_mode & 0o004 for path in (device.prefix, *first.rglob("*")))
    assert device.toolmask("--version").stdout == toolmask("--version").stdout

    # As a Windows editor would save it.
    edited = f"{settings.read_text()}TOOLMASK_PIN=get_on_call, send_sms\n".replace("\n", "\r\n")
    settings.write_text(edited, "utf-8-sig", newline="")
    device.install()
    assert (device.prefix / "previous").resolve() == first != device.state[0][0]
    OpenAIAgent(device.clients).ask("Refund order 1234")
    assert {"get_on_call", "send_sms"} < set(openai_server.last.tool_names)

    before = device.state
    (device.programs / "fail-once").touch()
    failed = device.install("--port", free_port(), check=False)
    assert "Job failed" in failed.stderr and failed.returncode == 1
    assert device.state == before
    assert (device.programs / "calls").read_text().split()[-2:] == ["restart", "restart"]

    settings.write_text(f"{settings.read_text()}TOOLMASK_POLICY=fastest\n")
    before = device.state
    assert "nothing was changed" in device.install(check=False).stderr
    assert device.state == before


def test_update_takes_the_published_artifact_and_rollback_returns(device, artifacts, bucket):
    url, first = f"s3://{bucket}/releases", Selector.load(artifacts("fused")).version
    update = "edge", "update", "--releases", url
    device.install("--port", device.port)
    assert "nothing is published" in device.toolmask(*update, check=False).stderr
    second = publish(url, artifacts("dtdr-l"))
    offline = device.toolmask(*update, check=False, **pointed_at(CLOSED_PORT_URL))
    assert offline.stderr.startswith("Error: cannot read s3://") and device.serving == first

    device.toolmask(*update)
    assert device.serving == second
    assert contents(device.prefix / "current/artifact") == contents(artifacts("dtdr-l"))
    assert "already current" in device.toolmask(*update).stdout
    device.toolmask("edge", "rollback")
    assert (device.serving, len(device.state[1])) == (first, 2)


def test_the_live_artifact_is_packed_byte_for_byte(artifacts, bucket, tmp_path, monkeypatch):
    monkeypatch.setattr("toolmask.edge.bundle._add_wheels", lambda *_: None)
    publish(url := f"s3://{bucket}/releases", artifacts("dtdr-l"))
    invoke("edge", "build", "--releases", url, "--out", tmp_path / "edge.tar.gz")
    assert contents(unpacked(tmp_path / "edge.tar.gz") / "artifact") == contents(
        artifacts("dtdr-l")
    )


@pytest.mark.parametrize(
    ("facts", "advice"),
    [
        ("3.10 aarch64", "cores offline"),
        (f"{THIS_MACHINE[3]} riscv64", "this machine is riscv64"),
    ],
)
def test_the_wrong_python_or_machine_is_told_what_to_do(device, facts, advice):
    python = script(device.programs / "python3", f"#!/bin/sh\necho {facts}\n")
    refused = device.install(check=False, PYTHON=python)
    assert advice in refused.stderr and refused.returncode == 1
    assert not device.prefix.exists()


def test_a_damaged_bundle_is_refused(device, bundle, tmp_path):
    copy = shutil.copytree(bundle, tmp_path / "copy", copy_function=os.link)
    (wheel := next(copy.glob("wheels/numpy*"))).unlink()
    wheel.write_bytes(b"cut short")
    assert "the bundle is damaged" in device.install(bundle=copy, check=False).stderr
    assert not device.prefix.exists()
