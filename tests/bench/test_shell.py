"""The suite for a machine with no compiler."""

import pytest

from autoosd.bench import shell, suites
from autoosd.errors import AutoosdError
from autoosd.host import process
from autoosd.settings import Settings


@pytest.fixture
def no_compiler(monkeypatch, tmp_path):
    which = process.which
    monkeypatch.setattr(process, "which", lambda name: None if name == "gcc" else which(name))
    return Settings.load({"build": {"cache_dir": tmp_path}})


def test_it_is_offered_where_the_quick_suite_cannot_be_compiled(no_compiler):
    with pytest.raises(AutoosdError) as raised:
        suites.choose_suite(no_compiler, "quick").check()
    assert 'bench.suite = "shell"' in raised.value.hint
    assert "[workload]" in raised.value.hint


def test_every_test_runs_with_no_compiler(no_compiler, monkeypatch):
    few = {name: (script, 2) for name, (script, _) in shell._TESTS.items()}
    monkeypatch.setattr(shell, "_TESTS", few)
    suite = suites.choose_suite(no_compiler, "shell")
    suite.check()
    sample = suite.run()
    assert sample.metrics.keys() == few.keys()
    assert 0 < min(sample.metrics.values()) <= sample.score <= max(sample.metrics.values())
