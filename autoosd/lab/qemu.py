"""A running guest: QEMU's events, the guest's journal, and commands through its agent."""

import base64
import json
import random
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from autoosd.errors import AutoosdError
from autoosd.host import files, process
from autoosd.host.arch import arch_named
from autoosd.lab.plan import Plan
from autoosd.lab.translations import forget_at_each_reboot

Forwards = Mapping[str, tuple[str, int]]  # an address in the guest, to one on loopback
Message = dict[str, Any]
UEFI_CODE = Path("/usr/share/OVMF/OVMF_CODE_4M.fd")
UEFI_VARIABLES = Path("/usr/share/OVMF/OVMF_VARS_4M.fd")  # each run has a copy
# QEMU keeps a guest's memory across a reset, as many boards do.
_PSTORE = (
    "memmap=1M$0x40000000 ramoops.mem_address=0x40000000 ramoops.mem_size=0x100000 "
    "ramoops.record_size=0x8000"
)
_OWN_EVENTS = ("STOP", "RESUME", "VSERPORT_CHANGE")  # see translations.py
# For each architecture: QEMU's board, and its console.
_MACHINES = {
    "x86_64": (["-machine", "q35,sata=off,smbus=off", "-cpu", "qemu64,-svm"], "ttyS0"),
    "arm64": (["-machine", "virt", "-cpu", "cortex-a57"], "ttyAMA0"),
    "riscv64": (["-machine", "virt"], "ttyS0"),
}
_WATCHDOGS = {
    "i6300esb": ["-device", "i6300esb"],
    "tco": ["-global", "ICH9-LPC.noreboot=false"],
    "ipmi": ["-device", "ipmi-bmc-sim,id=bmc", "-device", "isa-ipmi-kcs,bmc=bmc"],
}


class GuestLost(AutoosdError):
    """The guest is gone or silent, which is not the same as a campaign that failed."""


@dataclass(frozen=True)
class Completed:
    """The exit status and the output of a command in the guest."""

    status: int
    output: str
    errors: str


def _escaped(path: Path) -> str:
    return str(path).replace(",", ",,")


def _machine(arch: str, disks: Iterable[Path]) -> list[str]:
    drives = (f"file={_escaped(path)},format=raw,if=virtio" for path in disks)
    return [
        f"qemu-system-{arch_named(arch).triplet}",
        *("-nodefaults", "-display", "none", "-m", "2048", *_MACHINES[arch][0]),
        *(word for drive in drives for word in ("-drive", drive)),
    ]


def _direct_boot(run_dir: Path, plan: Plan, login: bool) -> list[str]:
    """Return the options with which QEMU itself is the bootloader."""
    console = _MACHINES[plan.arch][1]
    words = [f"root=/dev/vda rw console={console} quiet", plan.cmdline]
    if login:
        words.append("lab.login")
    if plan.board == "lean" and plan.arch == "x86_64":
        words.append(_PSTORE)
    machine = []
    if plan.board == "debian":  # these two take seconds of each boot
        words.append("cryptomgr.notests")
        machine = ["-machine", "i8042=off"]
    initrd = ["-initrd", str(run_dir / "initrd")] if (run_dir / "initrd").exists() else []
    line = " ".join(filter(None, words))
    return [*machine, "-kernel", str(run_dir / "vmlinuz"), *initrd, "-append", line]


def _uefi_boot(run_dir: Path, login: bool) -> list[str]:
    return [
        *("-drive", f"file={UEFI_CODE},format=raw,if=pflash,readonly=on"),
        *("-drive", f"file={_escaped(run_dir / UEFI_VARIABLES.name)},format=raw,if=pflash"),
        *(["-smbios", "type=1,serial=lab.login"] if login else []),
    ]


def command_line(
    run_dir: Path, plan: Plan, forwards: Forwards, counted: bool, login: bool = False
) -> list[str]:
    """Return QEMU's command for a board. If `counted`, its clock counts instructions."""
    network = "user,id=net,restrict=on,ipv6=off"
    for inside, (host, port) in forwards.items():
        # The `tcp:` form of guestfwd carries only one connection.
        target = f"[{host}]" if ":" in host else host
        network += f",guestfwd=tcp:{inside}-cmd:socat -lf /dev/null - TCP:{target}:{port}"
    # On the wall clock, the host's other work would decide every score.
    clock = ["-icount", "shift=2", "-rtc", "clock=vm"] if counted else []
    return [
        *_machine(plan.arch, sorted(run_dir.glob("disk*"))),
        *clock,
        *_WATCHDOGS[plan.watchdog],
        *(_uefi_boot(run_dir, login) if plan.distribution else _direct_boot(run_dir, plan, login)),
        *("-netdev", network, "-device", "virtio-net-pci,netdev=net"),
        *("-device", "virtio-serial-pci"),
        *plan.qemu,
    ]


def one_boot(kernel: Path, cmdline: str, disks: Iterable[Path], console: Path) -> list[str]:
    """Return the command for an x86-64 guest with no network, which ends when it reboots."""
    return [
        *_machine("x86_64", disks),
        *("-no-reboot", "-kernel", str(kernel), "-append", cmdline),
        *("-chardev", f"file,id=console,path={_escaped(console)}", "-serial", "chardev:console"),
    ]


def _port(name: str, chardev: str, reported: bool = False) -> list[str]:
    # QEMU reports the opening and closing only of a port that has an ID.
    device = f"virtserialport,chardev={name},name={name}" + (f",id={name}.port" if reported else "")
    return ["-chardev", f"{chardev},id={name}", "-device", device]


class _Lines:
    """JSON objects, one a line, from bytes that arrive in pieces. A reset may tear a line."""

    def __init__(self) -> None:
        self._rest = b""

    def feed(self, data: bytes) -> list[Message]:
        *lines, self._rest = (self._rest + data).split(b"\n")
        messages = []
        for line in lines:
            with suppress(ValueError):
                if isinstance(message := json.loads(line), dict):
                    messages.append(message)
        return messages


class Guest:
    """A running QEMU, reached through its monitor, the guest's agent and the journal's port."""

    def __init__(self, qemu: "subprocess.Popen[bytes]", logs: Path, sockets: Path) -> None:
        self._qemu, self._logs, self._sockets = qemu, logs, sockets
        self._journal_at = 0
        self._journal_lines, self._monitor_lines = _Lines(), _Lines()
        self._monitor = socket.socket(socket.AF_UNIX)

    def connect_monitor(self) -> None:
        """Wait for QEMU's monitor socket, and start a QMP session on it."""
        while self._monitor.connect_ex(str(self._sockets / "monitor")):
            self.check_alive()
            time.sleep(0.1)
        self._monitor.sendall(b'{"execute": "qmp_capabilities"}\n')
        self._monitor.setblocking(False)

    def ignore_watchdog(self) -> None:
        """Have QEMU do nothing when the watchdog expires, as a broken one would."""
        self._order("watchdog-set-action", {"action": "none"})

    def pass_packets(self, passing: bool) -> None:
        """Hold back every packet on the guest's link, which stays up, or let them pass again."""
        if passing:
            self._order("object-del", {"id": "hold"})
        else:
            hold = {"qom-type": "filter-buffer", "id": "hold", "netdev": "net"}
            self._order("object-add", {**hold, "interval": 3600 * 10**6})

    def _order(self, name: str, arguments: Message) -> None:
        self._monitor.sendall(
            json.dumps({"execute": name, "arguments": arguments}).encode() + b"\n"
        )

    def close(self) -> None:
        """Close the connection to the monitor. QEMU goes on running."""
        self._monitor.close()

    def check_alive(self) -> None:
        """Raise GuestLost if QEMU has ended."""
        if self._qemu.poll() is not None:
            said = files.read_attribute(self._logs / "qemu.log")
            raise GuestLost(f"QEMU has ended: {said or 'the guest powered off'}", self.hint)

    @property
    def hint(self) -> str:
        """The hint for an error about this guest, which names its console log."""
        return f"see {self._logs / 'console.log'}; running the lab again resumes the run"

    def events(self) -> list[str]:
        """Return what QEMU has reported since the last call, such as WATCHDOG and RESET."""
        try:
            data = self._monitor.recv(1 << 20)
        except (BlockingIOError, ConnectionError):
            return []
        events = (message.get("event") for message in self._monitor_lines.feed(data))
        return [event for event in events if event and event not in _OWN_EVENTS]

    def journal(self) -> list[Message]:
        """Return autoosd's journal entries since the last call."""
        with (self._logs / "journal.jsonl").open("rb") as file:
            file.seek(self._journal_at)
            data = file.read()
        self._journal_at += len(data)
        return self._journal_lines.feed(data)

    def run(self, *argv: str, patience: float = 600) -> Completed:
        """Run a command as root. If a reboot cuts it short, it is run again in the next boot."""
        deadline = time.monotonic() + patience
        while time.monotonic() < deadline:
            self.check_alive()
            with suppress(OSError, KeyError), socket.socket(socket.AF_UNIX) as agent:
                agent.connect(str(self._sockets / "agent"))
                if completed := self._execute(agent, argv, deadline):
                    return completed
            time.sleep(1)
        raise GuestLost(f"the guest did not finish {argv[0]} in {patience:.0f} s", self.hint)

    def _execute(
        self, agent: socket.socket, argv: tuple[str, ...], deadline: float
    ) -> Completed | None:
        # Requests that nobody heard wait in the channel. Skip their answers until ours comes.
        token = random.randrange(1 << 31)
        self._call(agent, "guest-sync", {"id": token}, expected=token)
        request = {"path": argv[0], "arg": argv[1:], "capture-output": True}
        child = self._call(agent, "guest-exec", request)
        while time.monotonic() < deadline:
            time.sleep(0.5)
            state = self._call(agent, "guest-exec-status", child)
            if state["exited"]:
                streams = (base64.b64decode(state.get(f"{s}-data", "")) for s in ("out", "err"))
                return Completed(state["exitcode"], *(s.decode(errors="replace") for s in streams))
        return None

    @staticmethod
    def _call(agent: socket.socket, name: str, arguments: Message, expected: Any = None) -> Any:
        agent.settimeout(5 if expected else 20)
        agent.sendall(json.dumps({"execute": name, "arguments": arguments}).encode() + b"\n")
        lines = _Lines()
        while data := agent.recv(1 << 20):
            for reply in lines.feed(data):
                if expected in (None, reply.get("return")):
                    return reply["return"]
        raise ConnectionError

    def cut_power(self) -> None:
        """Kill QEMU, so that the guest has no chance to sync."""
        self._qemu.kill()
        self._qemu.wait()

    def power_off(self) -> None:
        """Ask the guest to shut down, and wait a while for that.

        A guest that is lost is no error.
        """
        with suppress(GuestLost, subprocess.TimeoutExpired):
            self.run("systemctl", "--no-block", "poweroff", patience=60)
            self._qemu.wait(60)


@contextmanager
def booted(
    run_dir: Path, plan: Plan, forwards: Forwards, counted: bool, throwaway: Path | None
) -> Iterator[Guest]:
    """Run the guest from power-on to the end of the block. QEMU never outlives this process.

    With a `throwaway` folder, the logs go there, and the disk is left as it is.
    """
    logs = throwaway or run_dir
    journal = logs / "journal.jsonl"
    journal.write_bytes(b"")
    # Not in the run's folder: a socket's path has at most 107 bytes.
    with tempfile.TemporaryDirectory() as folder, (logs / "qemu.log").open("wb") as log:
        sockets = Path(folder)
        listen = "server=on,wait=off"
        argv = [
            *command_line(run_dir, plan, forwards, counted),
            # Made in this order, so the first is there once the second is.
            *("-qmp", f"unix:{sockets}/events,{listen}"),
            *("-qmp", f"unix:{sockets}/monitor,{listen}"),
            *("-gdb", f"unix:{sockets}/debugger,{listen}"),
            *_port(
                "org.qemu.guest_agent.0", f"socket,path={sockets}/agent,{listen}", reported=True
            ),
            *_port("lab.journal", f"file,path={_escaped(journal)},append=on"),
            *("-chardev", f"file,id=console,path={_escaped(logs / 'console.log')},append=on"),
            *("-serial", "chardev:console"),
            *(["-snapshot"] if throwaway else []),
        ]
        with process.started(argv, output=log) as qemu:
            guest = Guest(qemu, logs, sockets)
            try:
                guest.connect_monitor()
                channels = (sockets / "events", sockets / "debugger")
                threading.Thread(target=forget_at_each_reboot, args=channels, daemon=True).start()
                yield guest
            finally:
                guest.close()


def interact(run_dir: Path, plan: Plan) -> None:
    """Run the guest with its console on this terminal. Nothing is written to its disk."""
    argv = [
        *command_line(run_dir, plan, {}, counted=False, login=True),
        *_port("lab.journal", "null"),
        *("-snapshot", "-serial", "mon:stdio"),
    ]
    with process.started(argv, output=None, errors=None, interactive=True) as qemu:
        qemu.wait()
