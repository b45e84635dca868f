"""Training profiles, with counts from the real GCC."""

import contextlib
import io
import struct
import subprocess
import zipfile
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoosd.build import gcov
from autoosd.build.builder import Toolchain
from autoosd.build.gcov import Gcda
from autoosd.build.guidance import Guidance
from autoosd.build.training_profile import SIZE_LIMIT, Profiles, TrainingProfile
from autoosd.errors import InputError, KernelError
from tests.build.conftest import make

TOOLCHAIN = Toolchain(version="6.1.7", arch="x86", compiler="gcc 12", source="first")
GCC_11, GCC_12 = (int.from_bytes(word, "big") for word in (b"B14*", b"B22*"))


def gcda(*counts, version=GCC_12):
    unit, header = (4, [0, 0]) if version == GCC_12 else (1, [0])
    words = [0x67636461, version, *header, 0x01000000, 3 * unit, 1, 2, 3]
    words += [0x01A10000, 2 * unit * len(counts)]
    return struct.pack(f"<{len(words)}I{len(counts)}Q", *words, *counts)


def packed(toolchain=TOOLCHAIN):
    counts = [("mm/memory.o", Gcda.parse(gcda(9, 0))), ("fs/open.o", Gcda.parse(gcda(1)))]
    return TrainingProfile.of(toolchain, counts).pack()


def with_members(**changed):
    with zipfile.ZipFile(io.BytesIO(packed())) as archive:
        members = {name: archive.read(name) for name in archive.namelist()} | changed
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


@pytest.fixture
def trained(kbuild, tmp_path):
    """The profile of the small program, read from a folder that is laid out like debugfs."""
    training = replace(kbuild, kcflags="-fprofile-arcs", variables={"CCACHE_DISABLE": "1"})
    objects = make(training, tmp_path / "cache/training")
    subprocess.run([objects / "program"], check=True)
    for path in objects.rglob("*.gcda"):
        data = path.read_bytes()
        summary = data.index(struct.pack("<I", 0xA1000000))
        path.write_bytes(data[:summary] + data[summary + 16 : -4])  # as the kernel shows it
    (objects / "kernel/sched").mkdir()
    (objects / "kernel/sched/core.gcda").write_bytes(gcda(0))
    return TrainingProfile.of(TOOLCHAIN, gcov.read(tmp_path))


def guided(kbuild, profile, tmp_path):
    guidance, objects = Guidance(profile, tmp_path / "cache/guidance/a"), tmp_path / "cache/objects"
    guidance.lay_out(objects)
    make(replace(kbuild, makefiles=[guidance.makefile]), objects)
    guidance.check(objects)
    return objects


def test_gcc_uses_the_profile_for_the_objects_that_ran_often(kbuild, trained, tmp_path):
    profile = TrainingProfile.unpack(trained.pack(), TOOLCHAIN)
    assert (set(profile.objects), profile.largest) == ({"kernel/hot.o", "init/main.o"}, 1000000)
    objects = guided(kbuild, profile, tmp_path)
    has_hot_code = {p.name: b".text.hot" in p.read_bytes() for p in objects.glob("kernel/*.o")}
    assert has_hot_code == {"hot.o": True, "cold.o": False}
    assert "warning" not in objects.with_suffix(".log").read_text()


def test_a_build_that_has_not_used_the_profile_is_an_error(kbuild, trained, tmp_path):
    for name in ("kernel/hot.c", "init/main.c"):
        path = kbuild.source.tree / name
        path.write_text(path.read_text().replace("hot", "warm").replace("loop", "circle"))
    with pytest.raises(KernelError, match="used the profile for only 0 of 2 hot objects"):
        guided(kbuild, trained, tmp_path)


def test_the_summary_is_in_the_units_of_each_version_of_gcc():
    old, new = (Gcda.parse(gcda(5, 1 << 40, version=version)) for version in (GCC_11, GCC_12))
    assert old.largest == new.largest == 1 << 40
    assert struct.unpack_from("<4I", old.for_compiler(77), 12) == (0xA1000000, 2, 1, 77)
    assert struct.unpack_from("<4I", new.for_compiler(1 << 40), 16) == (0xA1000000, 8, 1, 2**32 - 1)


def test_a_kernel_with_no_counts_gives_no_profile(tmp_path):
    with pytest.raises(KernelError, match="has no counts"):
        list(gcov.read(tmp_path))
    with pytest.raises(KernelError, match="has counted nothing"):
        TrainingProfile.of(TOOLCHAIN, [("mm/memory.o", Gcda.parse(gcda(0)))])


@pytest.mark.parametrize(
    ("data", "why"),
    [
        (packed()[:-30], "cut short"),
        (b"", "cut short"),
        (bytes(SIZE_LIMIT + 1), "over 4 MiB"),
        (with_members(**{"mm/big.o": bytes(65 << 20)}), "unpacks to over"),
        (with_members(**{f"mm/{n}.o": gcda(1) for n in range(1000)}), "unpacks to over"),
        (with_members(**{"mm/memory.o": gcda(1, 2)[:-4]}), "damaged: it is cut short"),
        (with_members(**{"mm/memory.o": gcda(1) + bytes(28)}), "unknown record at byte 52"),
        (with_members(**{"mm/memory.o": b"\x7fELF" + bytes(60)}), "not GCC's"),
        (with_members(**{"mm/memory.o": gcda(1 << 63)}), "out of range"),
        (with_members(**{"../../etc/x.o": gcda(1)}), "unsafe name"),
        (with_members(**{"mm/$(shell id).o": gcda(1)}), "unsafe name"),
        (with_members(**{"manifest.json": '{"version": 2, "more": 1}'}), "newer autoosd"),
        (packed(TOOLCHAIN.but(source="second")), "for another source"),
        (packed(TOOLCHAIN.but(arch="riscv", compiler="gcc 14")), "another arch and compiler"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_profile_is_refused_with_its_cause(data, why):
    with pytest.raises(InputError, match=why):
        TrainingProfile.unpack(data, TOOLCHAIN)


@given(st.lists(st.tuples(st.integers(0, len(packed()) - 1), st.integers(0, 255)), max_size=4))
def test_a_damaged_profile_is_refused_or_has_only_the_counts_that_were_taken(damage):
    data, whole = bytearray(packed()), TrainingProfile.unpack(packed(), TOOLCHAIN)
    for place, byte in damage:
        data[place] = byte
    found = whole
    with contextlib.suppress(InputError):
        found = TrainingProfile.unpack(bytes(data), TOOLCHAIN)
    assert found.objects.items() <= whole.objects.items()


def test_a_profile_that_has_left_the_cache_ends_only_its_trial(tmp_path):
    profiles = Profiles(tmp_path)
    assert profiles.read(profiles.add(packed())) == packed()
    with pytest.raises(KernelError, match="is not in the cache"):
        profiles.read("0" * 16)
