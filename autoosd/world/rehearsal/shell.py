"""The bash in a sandbox, which keeps its folder, variables and jobs between commands."""

import os
import select
import shlex
import time
from contextlib import suppress

from autoosd.world.rehearsal.sandbox import INPUT, Program, Sandbox


class Shell:
    """A running bash, fed through a pipe."""

    pid = 0  # in the sandbox

    def __init__(self, sandbox: Sandbox, program: Program, start_up: str, deadline: float) -> None:
        (commands, self._commands), (self._replies, replies) = os.pipe(), os.pipe()
        self._child = sandbox.start(program, [commands, replies])
        os.close(commands)
        os.close(replies)
        self.has_ended = False
        self.pid = self._ask(f"{start_up}\necho $$", deadline) or 0

    def close(self) -> None:
        """Close the pipes, at which the shell exits."""
        os.close(self._commands)
        os.close(self._replies)

    def run(self, command: str, deadline: float) -> int | None:
        """Run a command, and return its exit status, or None if it was not seen to end."""
        line = f"builtin eval -- {shlex.quote(command)} <{INPUT} >/dev/null; builtin echo $?"
        return self._ask(line, deadline)

    def _ask(self, line: str, deadline: float) -> int | None:
        """Feed the shell a line that prints a number, and return that, or its own exit status."""
        with suppress(BrokenPipeError):
            os.write(self._commands, f"{line}\n".encode())
        while not self.has_ended:
            left = max(deadline - time.monotonic(), 0)
            if not (ready := select.select([self._replies, self._child.fileno()], [], [], left)[0]):
                return None
            words = os.read(self._replies, 4096).split() if self._replies in ready else []
            if words and words[-1].isdigit():
                return int(words[-1])
            self.has_ended = not words
        status = self._child.wait(max(deadline - time.monotonic(), 0))
        return 128 - status if status and status < 0 else status
