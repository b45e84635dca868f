import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autoosd.build.excerpts import Excerpts
from tests.conftest import write_tree

TREE = {
    "kernel/Makefile": "obj-$(CONFIG_STATS) += other.o stats.o\n",
    "kernel/stats.c": """void count(int n);
#ifdef CONFIG_SMP
#ifndef CONFIG_TINY
#else
static void count(int n)
{
\t/* a long
\t   remark */
#ifdef CONFIG_NAME
\ttotal += n * 2;
#endif
}
#endif
#endif
SYSCALL_DEFINE0(getppid)
{
\treturn 1;
}
""",
    "kernel/Kconfig": """if SMP
config STATS
\tbool "Statistics"
\tdepends on A && \\
\t\tB
\thelp
\t  select this if you like
endif
config TRACER
\tselect STATS if SMP
config UNUSED
\tselect STATS
""",
    "arch/arm64/kernel/x.c": "int total;\n",
    "Documentation/net.rst": "See busy_poll.\n\nbusy_poll\n---\nTime to spin.\n\narm64\n-----\n",
    "certs/signing_key.pem": "total PRIVATE\n",
    "kernel/.hidden/a.c": "total PRIVATE\n",
}
CONFIG = {"CONFIG_STATS": "y", "CONFIG_TRACER": "y", "CONFIG_NAME": '"PRIVATE"'}


@pytest.fixture(scope="module")
def ask(tmp_path_factory):
    folder = tmp_path_factory.mktemp("excerpts")
    write_tree(folder, {"outside/a.c": "total PRIVATE\n"})
    write_tree(folder / "linux", TREE)
    (folder / "linux/kernel/link.c").symlink_to(folder / "outside/a.c")
    (folder / "linux/mm").symlink_to(folder / "outside")
    return lambda query: Excerpts(folder / "linux", "x86", CONFIG).answer([query])[query]


def test_a_function_comes_with_its_conditions_and_their_values(ask):
    first, *code, last = ask("search . count").split("\n")
    assert first == "kernel/stats.c:5 [if CONFIG_STATS && CONFIG_SMP && !(!CONFIG_TINY)]"
    assert (code[0], code[-1], "remark" in "".join(code)) == (
        "static void count(int n)",
        "}",
        False,
    )
    assert last == "Here: CONFIG_STATS=y CONFIG_SMP=n CONFIG_TINY=n CONFIG_NAME=(text)"


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("search . total", "kernel/stats.c:10 in count [if"),
        ("search kernel tot*n * 2", "total += n * 2;"),
        ("search . __x64_sys_getppid", "return 1;"),
        ("search Documentation busy_poll", "net.rst:3\nbusy_poll\nTime to spin."),
        ("search . (.+)+$x", "Nothing matches"),
        ("search . ***", "at least 3"),
        ("show kernel/stats.c 7", "a long"),
        ("symbol STATS", "selected by TRACER; depends on SMP; depends on A && B"),
    ],
)
def test_what_is_found(ask, query, expected):
    assert expected in ask(query)
    assert "arm64" not in ask(query)


PARTS = ["..", ".", "", "kernel", "outside", "linux", "mm", "certs", ".hidden", "-f"]
FILES = ["", "/a.c", "/link.c", "/signing_key.pem"]


@settings(max_examples=150)
@given(
    st.lists(st.sampled_from(PARTS), min_size=1, max_size=3).map("/".join),
    st.sampled_from(FILES),
    st.sampled_from(["search {} total", "search {} PRIV*", "show {} 1"]),
)
def test_nothing_outside_the_source_is_read(ask, folder, file, query):
    answer = ask(query.format(folder + file))
    assert "PRIVATE" not in answer
    assert "a.c" not in answer
