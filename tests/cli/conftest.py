import pytest

from autoosd.trial import control
from tests.fakes import World


@pytest.fixture
def world(tmp_path, monkeypatch):
    """A fake board that autoosctl takes for its machine. `requests` has what it was asked for."""
    world = World(tmp_path / "state")
    world.stand_in_for_this_machine(monkeypatch)
    world.requests = []
    monkeypatch.setattr(control, "request", lambda state_dir, wish: world.requests.append(wish))
    return world
