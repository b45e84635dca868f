import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoosd.agent.llm.privacy import Scrubber, local_names
from autoosd.knobs.catalog import entries
from autoosd.trial.evidence import Evidence
from tests.conftest import write_tree

SCRUBBER = Scrubber({"vm": "host", "Ana Ruiz": "user", "ana": "user", "WX12-9981": "serial"})


@pytest.mark.parametrize(
    ("text", "private"),
    [
        ("systemd: Hostname set to <edge-17>.", "edge-17"),
        ("Started Session 3 of User bob.", "bob"),
        ("Failed password for invalid user bob from 203.0.113.9 port 22", "bob 203"),
        ("pam_unix: logname=bob uid=1000 ruser=eve rhost=gate", "bob eve gate"),
        ("Mounting home-bob.mount - /home/bob...", "bob"),
        ("usb 1-1: SerialNumber: 4C5300012", "4C53"),
        ("nvme0: S/N: S4EWNX0R1, WX12-9981", "S4EW WX12"),
        ("eth0: address 52:54:00:12:34:56, renamed enx525400123456", "52:54 5254"),
        ("eth0: DHCPv4 address 10.0.2.15/24, gateway 10.0.2.2.", "10.0"),
        ("address:eth0:2001:db8::7 was /64 and is gone", "2001 db8"),
        ("route:eth0:fd00:1::/64 was via fe80::1", "fd00 fe80"),
        ("root=UUID=0a3407de-014b-458b-b5c1-848e92a327a3 ip=10.1.1.5::10.1.1.1", "0a34 10.1"),
        ("dev-disk-by\\x2did-ata\\x2dWDC_WD40_WCC7K1.device: timed out", "WCC7"),
        ("nfs: server files.acme.de not responding; db1.corp:5432 cannot be reached", "acme db1"),
        ("fetch https://bob:hunter2@repo/x?t=1 failed", "hunter2 repo"),
        ('DB_PASSWORD="two words" api_key: abc123 --token t0ps3cret', "words abc123 t0ps"),
        ("Authorization: Bearer abc.def", "abc"),
        ("key sk-proj-abcdefghijklmn and Zm9vYmFyMTIzNDU2Nzg5MEFCQw==", "abcdef Zm9v"),
        ("-----BEGIN PRIVATE KEY-----\nMIIE\n-----END PRIVATE KEY-----", "MIIE"),
        ("mail ANA RUIZ <ruiz@acme.org> about vm.", "RUIZ ruiz acme vm"),
    ],
)
def test_what_identifies_is_removed(text, private):
    cleaned = SCRUBBER.clean(text)
    assert [word for word in private.split() if word in cleaned] == []
    assert SCRUBBER.clean(cleaned) == cleaned


@given(st.ip_addresses(), st.sampled_from(["{}", "[{}]:80", "via {}: no", "ip={},", "eth0:{} was"]))
def test_any_address_is_removed(address, shape):
    for spelling in (str(address), address.exploded):
        assert spelling not in SCRUBBER.clean(shape.format(spelling))


def test_what_a_diagnosis_needs_stays():
    lines = [
        "Kernel panic - not syncing: VFS: Unable to mount root fs on unknown-block(0,0)",
        "[12.5] virtio-pci 0000:00:03.0: probe failed at 12:34:56 in mm/slub.c:88, virtio_net.ko",
        "RIP: 0010:do_page_fault+0x1c/0x40; Failed to start ssh.service. CONFIG_KEYS=y",
        *(f"- {entry.set}: {entry.why}" for entry in entries().values()),
    ]
    assert [line for line in lines if SCRUBBER.clean(line) != line] == []


def test_in_the_kernels_own_text_a_plain_word_is_no_name():
    text = "Enable VM event counters on WX12-9981 at 10.1.2.3"
    assert (
        SCRUBBER.clean(text, published=True) == "Enable VM event counters on [serial] at [address]"
    )


def test_this_machines_names_are_found(tmp_path):
    texts = {
        "etc/hostname": "edge.plant\n",
        "etc/hosts": "127.0.0.1 localhost\n10.0.0.1 plc-a # comment\n",
        "etc/resolv.conf": "search works\n",
        "home/ana/.profile": "",
        "sys/firmware/devicetree/base/serial-number": "SF105-77\0",
        "sys/class/dmi/id/board_serial": "Default string",
    }
    write_tree(tmp_path, texts)
    text = "edge plc-a works ana SF105-77 localhost comment Default string"
    expected = "[host] [host] [host] [user] [serial] localhost comment Default string"
    assert Scrubber(local_names(tmp_path)).clean(text) == expected


def test_only_the_systems_own_log_is_offered():
    journal = ["[1.0] kernel: a", "[2.0] sshd: b", "[3.0] systemd: c", "[4.0] systemd-logind: d"]
    assert Evidence(reached="boot", journal=journal, pstore=["e"]).system_log == [
        *journal[::2],
        "e",
    ]
    assert Evidence(reached="jump", journal=journal).system_log == []
