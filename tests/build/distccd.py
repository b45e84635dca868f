"""A real distcc server on loopback."""

import os
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Server:
    port: int
    process: subprocess.Popen
    log: Path

    @property
    def address(self):
        return f"127.0.0.1:{self.port}/2"

    @property
    def compiled(self):
        return self.log.read_text().count("COMPILE_OK")

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


@contextmanager
def distccd(wrapper=""):
    """`wrapper` is a shell script that stands in for its gcc."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o777)  # it gives up root
        for program in ("gcc", f"{os.uname().machine}-linux-gnu-gcc") if wrapper else ():
            (folder / program).write_text(f"#!/bin/sh\n{wrapper}\n")
            (folder / program).chmod(0o755)
        argv = ["distccd", "--daemon", "--no-detach", "--listen=127.0.0.1", "--allow=127.0.0.1"]
        argv += [f"--port={port}", "--jobs=2", f"--log-file={folder}/log", "--enable-tcp-insecure"]
        variables = {"PATH": os.defpath, "DISTCCD_PATH": f"{folder}:{os.defpath}"}
        process = subprocess.Popen(argv, env=variables, start_new_session=True)
        server = Server(port, process, folder / "log")
        try:
            with socket.socket() as probe:
                while probe.connect_ex(("127.0.0.1", port)) and process.poll() is None:
                    time.sleep(0.02)
            yield server
        finally:
            server.kill()
