"""Workloads, other people's suites, and the conditions for a measurement."""

import itertools
import os
import time
from pathlib import Path

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoosd.bench import costs, lmbench_output, suites, unixbench
from autoosd.bench.sample import Sample
from autoosd.bench.workload import Workload, extract
from autoosd.errors import InputError
from autoosd.host.process import ProgramError
from autoosd.settings import BenchSettings, Metric, WorkloadSettings
from autoosd.settings_files import load_settings

RATE = {"pattern": r"rate: (\S+)", "better": "higher"}


def run(**settings):
    return Workload(WorkloadSettings(**settings)).run()


def test_a_workload_has_a_folder_of_its_own_no_secret_and_no_root(monkeypatch):
    monkeypatch.setenv("AUTOOSD_LLM_API_KEY", "7")
    metrics = {"uid": Metric(pattern=r"uid (\d+)", better="lower"), "seconds": Metric()}
    command = 'echo "rate: 1"; echo "rate: $(cat made)$AUTOOSD_LLM_API_KEY"; echo uid $(id -u) >&2'
    sample = run(setup="echo 1,250.5 >made", command=command, metrics=metrics, **RATE)
    assert (sample.score, sample.lower) == (1250.5, ["uid", "seconds"])
    assert sample.metrics["uid"] == (os.getuid() or 65534)


def test_the_run_time_is_the_default_and_leaves_out_the_set_up():
    started = time.monotonic()
    sample = run(setup="sleep 0.3", command="sleep 0.1")
    assert 0.1 <= sample.metrics["metric"] < time.monotonic() - started - 0.3
    assert sample.score == 1 / sample.metrics["metric"]


def test_what_the_set_up_leaves_running_lasts_as_long_as_the_run():
    pid = run(
        setup="sleep 60 & echo $! >pid", command="kill -0 $(cat pid); echo rate: $(cat pid)", **RATE
    ).score
    with pytest.raises(psutil.NoSuchProcess):
        for _ in range(100):
            if psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE:
                raise psutil.NoSuchProcess(pid)
            time.sleep(0.05)


def test_a_server_that_detaches_itself_is_killed_too():
    setup = "setsid sh -c 'echo $$ >pid; exec sleep 60' & until [ -s pid ]; do sleep 0.05; done"
    pid = int(run(setup=setup, command="echo rate: $(cat pid)", **RATE).score)
    with pytest.raises(psutil.NoSuchProcess):
        for _ in range(100):
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                raise psutil.NoSuchProcess(pid)
            time.sleep(0.05)


def test_a_workload_may_open_its_output_by_name_and_loses_none_of_it():
    command = "echo rate: 7 >/dev/stdout; echo more >/dev/stderr; echo end | tee /dev/stdout"
    assert run(command=command, **RATE).score == 7


def test_a_talkative_server_does_not_block():
    setup = "{ sleep 0.1; head -c 9M /dev/zero; touch said; } &"
    command = "until [ -e said ]; do sleep 0.05; done; echo rate: 7"
    assert run(setup=setup, command=command, **RATE).score == 7


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"command": "echo rate: 5; echo oops; exit 3"}, "command ended with status 3: .*oops"),
        ({"command": "sleep 60", "timeout_seconds": 1}, "command did not finish in 1 s"),
        ({"command": "echo done"}, "printed no metric: done"),
        ({"command": "echo rate: 0"}, "metric is 0"),
        ({"command": "echo rate: nan"}, "'nan', and no plain number"),
        ({"command": "echo rate: -3"}, "no plain number"),
        ({"command": "echo rate: 1,5"}, "no plain number"),
        ({"command": "head -c 9M /dev/zero"}, "printed more than 8 MiB"),
        ({"command": "true", "setup": "false", "teardown": "false"}, "set-up ended with status 1"),
        ({"command": "echo rate: 1", "teardown": "false"}, "tear-down ended with status 1"),
    ],
)
def test_a_workload_that_fails_has_no_score(settings, message):
    with pytest.raises(ProgramError, match=message):
        run(**RATE | settings)


@pytest.mark.parametrize(
    "output",
    [
        'note\n{\n"jobs": [{"p": {"99.00": 7}}]\n}\n',
        '{"a": 1}\n{"jobs": [{"p": {"99.00": "7"}}]}\nbye',
    ],
)
def test_a_json_key(output):
    assert extract("m", Metric(json_key="jobs.0.p.99.00"), output, 0) == 7


@given(st.text(alphabet='rate: 0123.,e+-{}[]"\n'), st.sampled_from([RATE, {"json_key": "rate.0"}]))
def test_any_output_gives_a_number_or_a_message(output, how):
    try:
        value = extract("m", Metric(**how), f"rate: {output}", 0)
    except ProgramError:
        return
    assert 0 <= value < 1e20


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('bench.suite = "workload"', "needs a .workload. table"),
        ('workload = {command = "x", pattern = "(a)"}', "workload.better"),
        ('workload = {command = "x", pattern = "a", better = "lower"}', "needs one group"),
        (
            'workload = {command = "x", metrics.m = {pattern = "(", better = "lower"}}',
            "metrics.m.pattern",
        ),
        ("bench.guards.p99 = -1", "from 0 up"),
    ],
)
def test_mistakes_in_the_settings(tmp_path, text, message):
    (tmp_path / "s").write_text(text)
    with pytest.raises(InputError, match=message):
        load_settings(tmp_path / "s")


def test_the_examples_load():
    examples = list(Path(__file__).parents[2].glob("examples/*.toml"))
    assert [load_settings(path).suite for path in examples] == ["workload"] * 3


def unixbench_report(copies, total):
    return (
        f"4 CPUs in system; running {copies} parallel copies of tests\n\n"
        "Pipe Throughput        1244000.0 lps   (10.0 s, 7 samples)\n\n"
        "System Benchmarks Partial Index     BASELINE       RESULT    INDEX\n"
        f"Pipe Throughput                      12440.0    1244000.0   {total}\n"
        f"Shell Scripts (8 concurrent)             6.0        600.0   {total}\n"
        f"                 ========\nSystem Benchmarks Index Score (Partial Only)   {total}\n"
    )


def test_compare_reads_unixbench(tmp_path, ctl):
    for name, level in (("a", 100), ("b", 110)):
        runs = (unixbench_report(1, 5.0) + unixbench_report(4, level + n / 10) for n in range(3))
        (tmp_path / name).write_text("".join(runs).replace("\n", "\r\n"))
    reply = ctl("compare", tmp_path / "a", tmp_path / "b", "--json")[1]
    assert (reply["verdict"], round(reply["ratio"], 2)) == ("better", 1.1)
    assert [m["name"] for m in reply["metrics"]] == [
        "Pipe Throughput",
        "Shell Scripts (8 concurrent)",
    ]
    assert unixbench.parse("running 1 parallel copy, and then it failed").samples == []


def test_compare_reads_lmbench_where_lower_is_better(tmp_path, ctl):
    boot = (
        "Simple syscall: {} microseconds\nPipe bandwidth: 9 MB/sec\nPipe latency: {} microseconds\n"
    )
    (tmp_path / "a").write_text(boot.format(0.2, 8) * 3)
    (tmp_path / "b").write_text(boot.format(0.1, 4) * 2)
    reply = ctl("compare", tmp_path / "a", tmp_path / "b", "--json")[1]
    assert (reply["verdict"], reply["ratio"], reply["boots_needed"]) == (
        "unsure",
        pytest.approx(4 ** (1 / 3)),
        3,
    )
    (tmp_path / "b").write_text("Simple syscall: 0.1 microseconds\n")
    assert (
        "only some of the runs have 'Pipe bandwidth'"
        in ctl("compare", tmp_path / "a", tmp_path / "b")[2]
    )
    assert lmbench_output.parse("Simple read: 0.0000 microseconds").failures == [
        "Simple read has no result in run 1"
    ]


def test_the_kernels_memory(tmp_path):
    (tmp_path / "meminfo").write_text("MemTotal: 1024 kB\nSUnreclaim: 512 kB\nCached: 99 kB\n")
    (tmp_path / "zoneinfo").write_text("  present  256\n  present  384\n")
    assert costs.kernel_memory_mib(tmp_path, page_bytes=4096) == 2


class Hot:
    control = "caller"

    name = "hot"

    def __init__(self, counter):
        self._counter, self._count = counter, itertools.count(1)

    def run(self):
        self._counter.write_text(str(next(self._count)))
        return Sample(score=1)


@pytest.mark.parametrize(("busy", "message"), [(80.0, "80% busy"), (0.0, "throttled for heat")])
def test_nothing_is_believed_of_a_busy_or_throttled_machine(monkeypatch, tmp_path, busy, message):
    monkeypatch.setattr(suites.psutil, "cpu_percent", lambda interval: busy)
    counter = tmp_path / "devices/system/cpu/cpu0/thermal_throttle/core_throttle_count"
    counter.parent.mkdir(parents=True)
    with pytest.raises(suites.BusyError, match=message):
        suites.measure(Hot(counter), BenchSettings(quiet_seconds=1), tmp_path)


@pytest.mark.parametrize(("slowdown", "is_steady"), [(1.05, True), (1.15, False)])
def test_a_run_is_believed_only_if_the_control_keeps_its_speed(monkeypatch, slowdown, is_steady):
    class Slowing:
        control, name, now, step = "caller", "slowing", 0.0, 0.01

        def clock(self):
            self.now += self.step
            return self.now

        def run(self):
            self.step *= slowdown
            return Sample(score=1)

    suite = Slowing()
    monkeypatch.setattr(suites.time, "perf_counter", suite.clock)
    monkeypatch.setattr(suites, "_MOST_STOLEN_PERCENT", 100)
    assert isinstance(suites._attempt(suite, Path("/nonexistent")), Sample) == is_steady
