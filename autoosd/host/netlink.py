"""pyroute2's routing socket, without the rest of pyroute2."""

import logging
import sys
from contextlib import suppress
from functools import cache
from importlib import import_module, util
from typing import Any


def route_socket() -> Any:
    return _socket_class()()


@cache
def _socket_class() -> Any:
    """The package's own module imports all of it, which would be a fifth of a boot's work."""
    if "pyroute2" not in sys.modules and (spec := util.find_spec("pyroute2")):
        logging.getLogger("pyroute2").addHandler(logging.NullHandler())  # as that module does
        sys.modules["pyroute2"] = util.module_from_spec(spec)
        try:
            with suppress(ImportError):  # before 0.7, that module also makes the others' names
                return import_module("pyroute2.iproute.linux").IPRoute
        finally:
            del sys.modules["pyroute2"]
    return import_module("pyroute2").IPRoute
