"""Takes the place of a program such as systemctl, and asks `stand_ins.py` what that would do.

The question is NUL-separated: the real program, the working directory, the umask, the number of
arguments, the arguments and the environment. The answer is an exit status, or a program to run.
"""

import os
import socket
import sys


def main() -> None:
    """Ask, and then exit with the answer or run the program that it names."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as predictor:
        predictor.connect("/dev/autoosd/socket")
        os.umask(umask := os.umask(0))
        fields = [os.path.realpath(sys.argv[0]), os.path.realpath("."), str(umask)]
        fields += [str(len(sys.argv)), *sys.argv, *map("=".join, os.environ.items())]
        socket.send_fds(predictor, [os.fsencode("\0".join(fields))], [0, 1, 2])
        answer = predictor.recv(4096)
    if answer.startswith(b"/"):
        os.execv(answer, sys.argv)
    sys.exit(int(answer))


if __name__ == "__main__":
    main()
