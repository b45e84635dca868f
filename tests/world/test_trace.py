"""What lines of strace's output are taken to mean. Nothing is run here."""

from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoosd.world.rehearsal.trace import Trace

MACHINE = SimpleNamespace(is_listening=lambda port: port == 53, is_running=lambda pid: pid == 700)
BUS = '(3, {sa_family=AF_UNIX, sun_path="/run/dbus/system_bus_socket"}, 29) = -1 ECONNREFUSED (x)'
INET = '(3, {sa_family=AF_INET, sin_port=htons(%d), sin_addr=inet_addr("%s")}, 16) = %s'
NETLINK = "9<a> socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE) = 3"
LINES = {
    "9<a> connect" + INET % (80, "192.0.2.1", "-1 ENETUNREACH (x)"): "the network",
    "9<a> connect" + INET % (53, "127.0.0.53", "0"): "port 53",
    "9<a> connect" + INET % (81, "127.0.0.1", "-1 ECONNREFUSED (x)"): None,
    f"9<a> connect{BUS}": "systemd",
    f"9<apt-get> connect{BUS}": None,
    '9<a> connect(3, {sa_family=AF_UNIX, sun_path="/dev/log"}, 9) = -1 ENOENT (x)': None,
    NETLINK: "about the network",
    f'{NETLINK}\n9<a> sendto(3, ""..., 20, 0, {{sa_family=AF_NETLINK}}, 12) = 20': None,
    '9<a> openat(AT_FDCWD, "/proc/sys/a", O_WRONLY) = -1 EROFS (x)': "kernel setting /proc/sys/a",
    '9<a> openat(AT_FDCWD, "/dev/a", O_CREAT, 0666) = -1 EROFS (x)': "device /dev/a",
    '9<a> openat(AT_FDCWD, "/etc/a", O_RDONLY) = -1 ENOENT (x)': None,
    '9<a> openat(AT_FDCWD, "/mnt/nfs/a", O_RDONLY) = -1 ENOENT (x)': "/mnt/nfs",
    '9<a> openat(AT_FDCWD, "nfs/a", O_RDONLY) = -1 ENOENT (x)': "/mnt/nfs",
    '9<a> openat(AT_FDCWD, "/srv/nfs/a", O_RDONLY) = 3': None,
    '9<a> openat(AT_FDCWD, "x) = 0 \\303\\251", O_WRONLY) = -1 EROFS (x)': "x) = 0 é",
    "9<a> kill(700, 0) = -1 ESRCH (x)": "outside the copy",
    "9<a> kill(701, 0) = -1 ESRCH (x)": None,
    "9<a> --- SIGSYS {si_signo=SIGSYS, si_syscall=__NR_keyctl} ---": "keyctl",
}


def reached(*pieces, is_root=True):
    trace = Trace(is_root, MACHINE)
    trace.hidden = ["/mnt/nfs"]
    for piece in pieces:
        trace.feed(piece)
    return trace.take().reached


@pytest.mark.parametrize(("line", "cause"), LINES.items())
def test_a_line_means_the_same_wherever_it_is_cut(line, cause):
    data = f"{line}\n".encode()
    (found,) = {reached(data[:cut], data[cut:]) for cut in range(len(data))}
    assert cause in found if cause else found is None


def test_only_root_can_lack_a_capability_that_it_really_has():
    line = b'9<a> fchownat(AT_FDCWD, "a", 0, 0, 0) = -1 EPERM (x)\n'
    assert ("capability" in reached(line), reached(line, is_root=False)) == (True, None)


@given(st.sampled_from(list(LINES)), st.integers(0, 120), st.binary(max_size=8))
def test_a_damaged_line_hides_no_later_one(line, place, noise):
    damaged = line.encode()[:place] + noise + line.encode()[place:]
    assert reached(damaged, b"\n9<a> kill(700, 0) = -1 ESRCH (x)\n")


@pytest.mark.parametrize(
    ("path", "uncertain"), [("/srv/a", True), ("../a", True), ("/opt/a", False), ("opt/a", False)]
)
def test_only_the_uncertain_file_itself_makes_the_output_uncertain(path, uncertain):
    trace = Trace(True, MACHINE)
    trace.uncertain = {"/srv/a"}
    trace.feed(f'9<a> openat(AT_FDCWD, "{path}", O_RDONLY) = 3\n'.encode())
    assert trace.take().read_uncertain == uncertain
