"""A number in a workload's output is read right, or refused."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autoosd.bench.workload import Workload, extract
from autoosd.host import embedded_json
from autoosd.host.process import ProgramError
from autoosd.settings import Metric
from autoosd.settings_files import load_settings

EXAMPLES = Path(__file__).parents[2] / "examples"
FIO = """\
  read: IOPS=10.2k, BW=39.9MiB/s (41.8MB/s)(64.0MiB/1605msec)
    slat (nsec): min=30, max=12045k, avg=61.50, stdev=9.01
    clat (usec): min=2, max=900, avg=95.25, stdev=9.01
    clat percentiles (msec):
     |  1.00th=[    2],  5.00th=[    3],
     | 99.00th=[   12], 99.50th=[   14]
   bw (  KiB/s): min=40000, max=41000, per=100.00%, avg=40857.00, stdev=1.00
"""


def read(pattern, output):
    return extract("metric", Metric(pattern=pattern, better="higher"), output, 0)


@pytest.mark.parametrize(
    ("pattern", "output", "value"),
    [
        (r"IOPS=([0-9.]+)", "read: IOPS=9876, BW=38.6MiB/s", 9876),
        (r"IOPS=([0-9.]+)", FIO, 10_200),
        (r"IOPS=([0-9.]+)k", FIO, 10_200),
        (r"IOPS=(\S+)", FIO, 10_200),
        (r"BW=([0-9.]+)", FIO, 39.9 * 2**20),
        (r"slat.*max=(\d+)", FIO, 12.045e-3),
        (r"clat.*avg=([\d.]+)", FIO, 95.25e-6),
        (r"clat \(usec\).*avg=([\d.]+)", FIO, 95.25),
        (r"99.00th=\[ *(\d+)", FIO, 0.012),
        (r"bw .*avg=([\d.]+)", FIO, 40857 * 1024),
        (r"Latency +([\d.]+)", "    Latency   440.82us    0.91ms", 440.82e-6),
        (r"99% +([\d.]+)[mu]s", "     99%    4.15ms", 4.15e-3),
        (r"p99: ([\d.]+) ms", "p99: 4.15 ms", 4.15),
        (r"Transfer/sec: +([\d.]+)", "Transfer/sec:    192.90KB", 192.9 * 1024),
        (r"Transfer/sec: +([\d.]+)", "Transfer/sec:      1.50MB", 1.5 * 2**20),
        (r"s, ([\d.]+)", "copied, 0.5 s, 2.1 GB/s", 2.1e9),
        (r"([\d.]+) KB", "12 KB", 12),
        (r"([\d.]+) .bits/sec", "1.10 GBytes   941 Mbits/sec", 941e6),
        (r"rate: ([\d.]+)", "rate: 12,345.6", 12345.6),
        (r"(\d+) ops", "did 12,345 ops", 12345),
        (r"total.*?(\d+) ops", "total 12,345 ops", 12345),
        (r"rate: (\d+)", "rate: 1.25e+06.", 1.25e6),
        (r"real\s+\d+m([\d.]+)s", "real\t1m2.500s", 62.5),
        (r"([\d.]+)elapsed", "0.1system 1:02.50elapsed", 62.5),
        (r"^get,(\d+),", "get,100,200", 100),
        (r",(\d+)$", "get,100,200", 200),
        (r"^\d+ (\d+)", "4 250 300", 250),
        (r"avg (\d+)", "avg 5 min 3 max 9", 5),
        (r"C: *(\d+)", "C: 20000 Min: 5", 20000),
    ],
)
def test_what_programs_print(pattern, output, value):
    assert read(pattern, output) == pytest.approx(value)


@pytest.mark.parametrize(
    ("pattern", "output", "message"),
    [
        (r"rate: (\d+)", "rate: 12,5", "'12,5', and no plain number"),
        (r"rate: ([\d.]+)", "rate: 1.234.567", "no plain number"),
        (r"rate: (\d+)", "rate: 12 345", "one number or two"),
        (r"(\d+)$", "get,100,200", "one number or two columns"),
        (r"([\d.]+) ops", "-3 ops", "'-3'"),
        (r"took ([\d.]+)", "took 1.5m", "minutes, thousandths or millions"),
        (r"took ([\d.]+)", "took 1:02", "no plain number"),
        (r"rate: ([\d.]+)", "rate: 12 KB/s", "1,000 or 1,024"),
        (r"rate: ([\d.]+)", "rate: 12Mwidgets", "unknown unit 'Mwidgets'"),
        (r"rate: (x)?", "rate: 1", "printed no metric"),
    ],
)
def test_two_readings_are_refused(pattern, output, message):
    with pytest.raises(ProgramError, match=message):
        read(pattern, output)


SCALES = {
    "": 1,
    "k": 1e3,
    "K": 1e3,
    "M": 1e6,
    "G": 1e9,
    "million": 1e6,
    "req/s": 1,
    "kops/s": 1e3,
    "ns": 1e-9,
    "us": 1e-6,
    "µs": 1e-6,
    "msec": 1e-3,
    "ms": 1e-3,
    "s": 1,
    "min": 60,
    "B/s": 1,
    "kB/s": 1e3,
    "MB/s": 1e6,
    "KiB/s": 2**10,
    "GiB": 2**30,
    "Mbit/s": 1e6,
    "Gbps": 1e9,
    "Mpps": 1e6,
    "GHz": 1e9,
    "Seconds": 1,
}
NOTATIONS = {
    "plain": lambda value: f"{value:.2f}",
    "exponent": lambda value: f"{value:.12e}",
    "commas": lambda value: f"{value:,.2f}",
    "apostrophes": lambda value: f"{value:,.2f}".replace(",", "'"),
    "narrow spaces": lambda value: f"{value:,.2f}".replace(",", "\u202f"),
    "spaces": lambda value: f"{value:,.2f}".replace(",", " "),
    "decimal comma": lambda value: f"{value:.2f}".replace(".", ","),
    "points": lambda value: f"{value:,.2f}".translate(str.maketrans(",.", ".,")),
}
values = st.integers(1, 10**9).map(lambda hundredths: hundredths / 100)


@settings(max_examples=400)
@given(
    value=values,
    notation=st.sampled_from(list(NOTATIONS)),
    unit=st.sampled_from(list(SCALES)),
    gap=st.sampled_from(["", " "]),
    layout=st.sampled_from(["rate={}", "warm 7\nrate: {}, n=3\n", "| rate  {} |", "rate: {}."]),
    group=st.sampled_from([r"(\d+)", r"([\d.]+)", r"([\d.,]+)", r"(\d[^\s|]*)"]),
)
def test_any_usual_notation_is_read_right_or_refused(value, notation, unit, gap, layout, group):
    output = layout.format(NOTATIONS[notation](value) + gap + unit)
    try:
        found = read(r"rate[=: ]+" + group, output)
    except ProgramError:
        assert notation in ("spaces", "decimal comma", "points")
    else:
        assert found == pytest.approx(value * SCALES[unit], rel=1e-9)


@pytest.mark.parametrize(
    "before", ["Benchmark 1: find . -exec true {} +\n", '[1] {"a"\n', 'sh -c "{ x; }" ', "[ ok ]\n"]
)
def test_json_is_found_among_other_braces(before):
    output = before + '{\n  "results": [\n    {"mean": 0.5}\n  ]\n}\ndone {}\n'
    assert extract("m", Metric(json_key="results.0.mean"), output, 0) == 0.5


def test_json_strings_have_units_and_documents_any_length():
    output = '{"log": "' + "x" * 5000 + '", "p99": "1.5ms", "ok": true, "all": [7]}'
    assert extract("m", Metric(json_key="p99"), output, 0) == 0.0015
    for key in ("ok", "all"):
        with pytest.raises(ProgramError, match="no plain number"):
            extract("m", Metric(json_key=key), output, 0)
    assert list(embedded_json.documents('{"a":' * 20_000 + '{"b" ' * 20_000)) == []


WRK = "  3000 requests in 10.00s, 12.40MB read\n{}Requests/sec:    300.00\nTransfer/sec: 1.24MB\n"
REDIS = """\
"test","rps","avg_latency_ms","min_latency_ms","p50_latency_ms","p95_latency_ms","p99_latency_ms","max_latency_ms"
"SET","19000.00","1.601","0.064","0.899","5.699","6.251","7.275"
"GET","20000.00","1.501","0.064","0.799","5.599","6.151","7.175"
"""
CYCLICTEST = "T: 0 (  123) P:80 I:1000 C:  20000 Min:    900 Act:     950 Avg:     987 Max:     999"


def through_example(name, output):
    workload = load_settings(EXAMPLES / f"{name}.toml").workload
    command = f"cat <<'END'\n{output}\nEND"
    return Workload(workload.but(setup="", command=command, teardown="")).run().metrics


def test_the_examples_read_their_programs():
    assert through_example("nginx", WRK.format("")) == {"metric": 300}
    assert through_example("redis", REDIS) == {"metric": 20000, "p99_ms": 6.151}
    assert through_example("cyclictest", CYCLICTEST) == {"metric": 987, "worst_ns": 999}


@pytest.mark.parametrize(
    "line",
    ["Socket errors: connect 0, read 4100, write 0, timeout 50", "Non-2xx or 3xx responses: 1765"],
)
def test_a_run_with_failed_requests_has_no_score(line):
    with pytest.raises(ProgramError, match=f"requests of the workload failed: {line}"):
        through_example("nginx", WRK.format(f"  {line}\n"))
