"""Real distcc servers on loopback. tests/trees/test_compiler.py has them build a kernel."""

import shutil
from dataclasses import replace

import pytest

from autoosd.build.distcc import Distcc
from autoosd.errors import InputError
from tests.build.conftest import make
from tests.build.distccd import distccd


def program(kbuild, servers, tmp_path):
    for name in ("objects", "ccache"):
        shutil.rmtree(tmp_path / "cache" / name, ignore_errors=True)
    (tmp_path / "distcc").mkdir(exist_ok=True)
    shared = replace(kbuild, variables=Distcc(servers, tmp_path / "distcc", 1).environment)
    return (make(shared, tmp_path / "cache/objects") / "program").read_bytes()


def test_a_server_gives_the_same_code_and_is_done_without_once_it_dies(kbuild, tmp_path):
    local = program(kbuild, [], tmp_path)
    with distccd() as server:
        assert (program(kbuild, [server.address], tmp_path), server.compiled) == (local, 3)
        server.kill()
        assert program(kbuild, [server.address], tmp_path) == local


def test_a_server_that_is_down_or_has_another_compiler_is_left_out(kbuild, tmp_path, capsys):
    with distccd() as same, distccd('exec /usr/bin/gcc "$@" -O1') as other, distccd() as dead:
        dead.kill()
        distcc = Distcc([other.address, same.address, dead.address], tmp_path / "distcc", 1)
        usable = distcc.matching(kbuild)
    assert (usable.servers, usable.jobs) == ([same.address], 3)
    said = capsys.readouterr().err
    assert f"{other.address}: its gcc is not the same" in said
    assert f"without the distcc server {dead.address}" in said


@pytest.mark.parametrize("server", ["@host", "host:/bin/sh", "+zeroconf", "a b", "host/0", ""])
def test_only_a_plain_server_can_be_named(server, tmp_path):
    with pytest.raises(InputError, match="is no server"):
        Distcc([server], tmp_path, 1)
