import json
import shutil
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest
from hypothesis import settings

from autoosd.build.builder import BuildSpec, Toolchain
from autoosd.build.native import NativeBuilder
from autoosd.cli.main import main
from autoosd.host import database
from autoosd.host.arch import this_arch
from autoosd.host.data import PACKAGE_DIR
from autoosd.host.server import listen
from tests.fake_llm import ScriptedModel

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def no_ambient_secrets(monkeypatch):
    for name in ("AUTOOSD_LLM_API_KEY", "AUTOOSD_BUILDER_TOKEN", "CREDENTIALS_DIRECTORY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("autoosd.host.files.CREDENTIAL_STORE", "/nowhere")
    monkeypatch.delenv("JOURNAL_STREAM", raising=False)


@pytest.fixture(autouse=True)
def no_syncs(monkeypatch):
    """No real power is cut here. The lab does that."""
    monkeypatch.setattr("autoosd.host.files.sync", lambda path: None)
    real = database._open

    def unsynced(uri):
        db = real(uri)
        db.execute("PRAGMA synchronous = OFF")
        return db

    monkeypatch.setattr(database, "_open", unsynced)


@pytest.fixture
def source(tmp_path):
    """A toy source tree, with real Kconfig files and a Makefile that answers as Kbuild does."""
    tree = shutil.copytree(Path(__file__).parent / "toy_kernel", tmp_path / "linux")
    (tree / "python").write_text(f"PYTHONPATH={PACKAGE_DIR.parent} {sys.executable}")
    return tree


@pytest.fixture
def builder(source, tmp_path):
    return NativeBuilder(source, this_arch(), tmp_path / "cache")


@pytest.fixture
def ctl(tmp_path, capsys):
    """Runs autoosctl on scratch settings and state. Gives its status, output and errors."""
    file = tmp_path / "settings.toml"
    file.write_text(f'[build]\ncache_dir = "{tmp_path}/cache"\n')

    def run(*words):
        capsys.readouterr()
        shared = ["--settings", str(file), "--state-dir", str(tmp_path / "state")]
        status = main([*shared, *map(str, words)])
        out, err = capsys.readouterr()
        return status, json.loads(out) if "--json" in words else out, err

    run.settings = file
    return run


def quietly(objects):
    """Stands for a build's progress display."""


def spec(config):
    return BuildSpec(Toolchain(version="6.1.7", arch="x86", compiler="gcc", source="toy"), config)


def write_tree(root, texts):
    for name, text in texts.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@contextmanager
def serving(server):
    thread = threading.Thread(target=server.serve_forever, args=(0.01,))
    thread.start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()
        thread.join()


@contextmanager
def serving_application(application, certificate=None, key=None):
    """Gives the URL of a builder or a hub, which is served in a thread."""
    listener = listen("127.0.0.1:0", certificate, key, without_tls=None)
    server = listener.server(application)
    thread = threading.Thread(target=server.run, args=[[listener.socket]])
    thread.start()
    try:
        yield listener.url
    finally:
        server.should_exit = server.force_exit = True
        thread.join()
        listener.socket.close()


@pytest.fixture
def model():
    with serving(ScriptedModel()) as server:
        yield server
