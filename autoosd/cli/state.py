"""How commands open the machine's state and settings when either may be damaged."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing, contextmanager

from autoosd.errors import InputError
from autoosd.settings import Settings
from autoosd.settings_files import load_settings
from autoosd.trial.store import Store


@contextmanager
def open_store(arguments: Namespace) -> Iterator[Store]:
    """Open the store for reading, and afterwards name each record that had to be left out."""
    with closing(Store(arguments.state_dir)) as store:
        try:
            yield store
        finally:
            for name, error in store.damaged.items():
                print(f"autoosctl: leaving out {name}, since {error.cause}", file=sys.stderr)


def settings_or_defaults(arguments: Namespace) -> Settings:
    """Load the settings. A mistyped one must not hide the status, or bar the way back to stock."""
    try:
        return load_settings(arguments.settings)
    except InputError as error:
        print(f"autoosctl: going by the defaults, since {error.cause}", file=sys.stderr)
        return Settings()
