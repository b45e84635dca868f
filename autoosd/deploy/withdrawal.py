"""Returns the machine to its stock kernel for good."""

from pathlib import Path

from autoosd.build.kernels import Kernels
from autoosd.deploy import history
from autoosd.knobs import runtime
from autoosd.settings import Settings
from autoosd.trial import control


def withdraw(state_dir: Path, settings: Settings) -> None:
    """End any campaign, and forget the champion and every built kernel."""
    control.stop_following(state_dir)
    control.stop_any(state_dir)
    history.retire(state_dir)
    if control.is_served(state_dir):
        runtime.undo()
    Kernels(settings.build.cache_dir).remove_all()
