"""A promoted tuning follows updates of the stock kernel, on a fake board."""

import itertools
import random
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autoosd.bench.suites import BusyError
from autoosd.campaign import follower_host
from autoosd.deploy import carrying, history, record, updates
from autoosd.errors import AutoosdError
from autoosd.host.document import Document
from autoosd.machine.reboot_policy import Blocker
from tests.deploy.machine import PARAMETER, SYMBOL, VALUE, WORDS, Machine, gaining
from tests.fakes import CONFIG, Crash, PowerCut

SAMPLED = 6


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path / "state")


@pytest.fixture
def long_campaign(monkeypatch):
    monkeypatch.setattr("autoosd.campaign.following.boots_to_find", lambda *_: 100)


def update(machine, release="6.2.0"):
    machine.states.clear()
    machine.install(release)
    return machine.settle()


def carried_trials(machine):
    with machine.store() as store:
        own = [c for c in reversed(store.campaigns()) if c.request.purpose == "carry"]
        return [trial for campaign in own for trial in store.trials(campaign)]


def test_the_stages_come_back_in_order_with_one_build(machine, long_campaign):
    old = machine.promote(VALUE, PARAMETER, SYMBOL)
    assert update(machine)
    on_new = [words for stock, _, words in machine.states if stock == "6.2.0"]
    first_seen = list(dict.fromkeys(map(len, on_new)))
    assert (first_seen, machine.tuned, machine.board.promoted) == ([0, 1, 2, 3], WORDS, True)
    assert ([source for source, _ in machine.built], machine.fetched) == (["6.2.0"], ["6.2.0"])
    assert old.kernel.release not in {release for s, release, _ in machine.states if s == "6.2.0"}
    assert old.kernel.release not in machine.board.kernels
    assert (machine.promotion.origin, machine.carry.state) == (old.tuning, "carried")
    assert [len(trial.boots) for trial in carried_trials(machine)] == [6, 6, 6]
    assert ('"finished"' in machine.notices, '"attention"' in machine.notices) == (True, False)
    assert machine.board.hooks[-1] == "drain"  # the next boot's unit restores it
    assert (machine.state_dir / "drained").exists()


def test_the_kernel_is_built_while_the_earlier_stages_are_in_effect(machine, long_campaign):
    machine.promote(VALUE, PARAMETER, SYMBOL)
    during, build = [], machine.builder.build
    machine.builder.build = lambda *arguments: during.append(machine.tuned) or build(*arguments)
    update(machine)
    assert during[0] == WORDS - {SYMBOL}


@pytest.mark.parametrize("trials", [4, 10])
def test_it_takes_at_most_a_third_of_the_boots_that_found_it(tmp_path, trials):
    machine = Machine(tmp_path / "state", trials=trials, drilled=False)
    machine.settings.bench.boots = 5
    rounds = [[f"cmdline:idle{number}=1"] for number in range(trials - 3)]
    machine.advise([VALUE, PARAMETER, SYMBOL], *rounds)
    machine.run()
    found = machine.boots
    machine.reboot()
    machine.settle()
    before, machine.built = machine.boots, []
    update(machine)
    print(f"{found} boots found it, and {machine.boots - before} carried it over")
    assert (machine.tuned, len(machine.built)) == (WORDS, 1)
    assert 3 * (machine.boots - before) <= found


def test_by_default_only_a_window_lets_it_reboot(machine):
    machine.settings.updates.reboots = type(machine.settings.updates)().reboots
    machine.promote(VALUE, PARAMETER)
    before = machine.boots
    assert (update(machine), machine.boots) == (True, before)
    machine.reboot()
    assert (machine.settle(), machine.boots) == (True, before + 1)
    assert machine.tuned == {"vm.swappiness=10"}
    assert machine.notices.count("promote --trial 1`, or set manners.windows") == 1
    machine.settings.manners.windows = ["Mon-Sun 00:00-23:59"]
    machine.reboot()
    machine.settle()
    assert (machine.tuned, machine.carry.state) == (WORDS - {SYMBOL}, "carried")


@pytest.mark.parametrize("obstacle", ["policy", "packages"])
def test_the_reboot_into_the_new_kernel_waits(machine, obstacle):
    machine.promote(PARAMETER)
    before, machine.installing = machine.boots, obstacle == "packages"
    machine.board.in_the_way = lambda: obstacle == "policy" and Blocker("it is noon", False)
    machine.install("6.2.0")
    assert (machine.settle(steps=10), machine.boots) == (False, before)
    machine.board.in_the_way, machine.installing = lambda: None, False
    assert (machine.settle(), machine.promotion.stock) == (True, "6.2.0")


def test_a_bootloader_that_keeps_the_old_kernel_costs_one_reboot(machine):
    old = machine.promote(PARAMETER)
    before, machine.board.reset = machine.boots, lambda: type(machine.board).reset(machine.board)
    assert (update(machine), machine.boots) == (True, before + 2)
    assert (machine.promotion.trial, machine.board.promoted) == (old.trial, True)


def test_if_the_gain_is_gone_it_stays_on_stock_and_tries_at_the_next_update(machine):
    machine.promote(VALUE, PARAMETER)
    machine.board.speed = gaining()
    assert update(machine)
    assert (machine.tuned, machine.board.running().on_stock) == (set(), True)
    assert "adds no gain" in machine.notices
    assert "the machine stays on stock" in machine.notices
    tried = len(carried_trials(machine))
    machine.reboot()
    assert (machine.settle(), len(carried_trials(machine)), tried) == (True, 2, 2)
    machine.board.speed = gaining(*WORDS)
    update(machine, "6.3.0")
    assert machine.tuned == WORDS - {SYMBOL}


def test_it_says_which_changes_are_gone_and_tries_them_again_later(machine):
    machine.promote(VALUE, PARAMETER, "cmdline:psi=0", SYMBOL)
    machine.stock_config = {name: value for name, value in CONFIG.items() if name not in SYMBOL}
    machine.builder.tree = lambda config, tree=machine.builder.tree: tree(CONFIG)
    machine.board.runtime = {"sysctl:vm.numa_stat": "1"}
    machine.board.ignores = lambda setting, words: setting in ("psi=0", "vm.swappiness=10")
    update(machine)
    assert machine.carry.left_out == {
        VALUE: carrying.GONE,
        SYMBOL: carrying.GONE,
        "cmdline:psi=0": "it has no effect on this kernel",
    }
    assert (machine.tuned, machine.built) == ({"skew_tick=1"}, [])
    assert f"{SYMBOL} is left out" in machine.notices
    machine.stock_config, machine.board.ignores = CONFIG, lambda *_: False
    machine.board.runtime = {"sysctl:vm.swappiness": "60"}
    update(machine, "6.3.0")
    assert (machine.tuned, machine.carry.left_out) == (WORDS, {})


@pytest.mark.parametrize("fault", ["hangs", "sick", "unloadable", "breaks"])
def test_a_kernel_that_fails_leaves_the_boot_parameters(machine, fault):
    machine.promote(VALUE, PARAMETER, SYMBOL)
    if fault == "breaks":
        machine.builder.breaks = lambda config: True
    else:
        setattr(machine.board, fault, lambda words: SYMBOL in words)
    assert update(machine)
    assert (machine.tuned, machine.carry.state) == (WORDS - {SYMBOL}, "partly carried")
    failed = [trial for trial in carried_trials(machine) if trial.outcome == "failed"]
    assert len(failed) == (0 if fault == "breaks" else 2)
    assert "with its Kconfig symbols" in machine.notices


def test_an_open_verdict_gets_more_boots(machine):
    machine.promote(PARAMETER)
    swings = iter([0.96, 0.96, 1, 1, 1.04, 1.04])
    machine.board.noise = lambda: next(swings, 1)
    update(machine)
    (trial,) = carried_trials(machine)
    assert (len(trial.boots) > 6, machine.tuned) == (True, {"skew_tick=1"})


def test_a_source_that_cannot_be_had_is_asked_for_again_for_a_day(machine, monkeypatch):
    monkeypatch.setattr("autoosd.campaign.following._POLL_SECONDS", 3600)
    machine.promote(VALUE, SYMBOL)
    asked = []

    def fetch(release):
        asked.append(machine.board.uptime)
        raise AutoosdError("it has left the archive", "run `apt update`")

    machine.fetch_source = fetch
    assert update(machine)
    assert (len(asked), asked[-1] - asked[0] >= 20 * 3600) == (8, True)
    assert (machine.tuned, "it has left the archive" in machine.notices) == (
        {"vm.swappiness=10"},
        True,
    )


def test_values_wait_for_a_machine_that_is_too_busy(machine, monkeypatch):
    monkeypatch.setattr("autoosd.campaign.following._POLL_SECONDS", 3600)
    machine.promote(VALUE)
    measure = machine.board.measure

    def busy_until_evening(*arguments):
        if machine.board.uptime < 5 * 3600:
            raise BusyError("the machine is busy", "stop its other work")
        return measure(*arguments)

    machine.board.measure = busy_until_evening
    assert (update(machine), machine.tuned) == (True, {"vm.swappiness=10"})
    assert [t.outcome for t in carried_trials(machine)] == ["abandoned", "measured"]


@pytest.mark.parametrize("fault", ["no campaign starts", "the drill fails"])
def test_a_machine_that_can_no_longer_jump_keeps_its_values(machine, fault):
    machine.promote(VALUE, PARAMETER)
    if fault == "the drill fails":
        machine.board.resets = lambda recipe: False
    else:
        machine.meanwhile = lambda: setattr(machine, "refuses_campaigns", bool(machine.tuned))
    assert update(machine)
    assert (machine.tuned, machine.carry.state) == ({"vm.swappiness=10"}, "partly carried")
    assert machine.read()[0].ended


def test_what_the_user_has_not_approved_is_not_promoted(machine):
    machine.promote(SYMBOL)
    resolve = machine.builder.resolve
    machine.builder.resolve = lambda config: resolve(
        config | {"CONFIG_NOVEL": "y" if config["CONFIG_SCHEDSTATS"] == "n" else "n"}
    )
    update(machine)
    assert (machine.tuned, "promote --approve" in machine.notices) == (set(), True)


@pytest.mark.parametrize("why", ["turned off", "rollout", "failed"])
def test_some_champions_are_only_dropped(machine, why):
    machine.promote(PARAMETER)
    machine.settings.updates.follow = why != "turned off"
    with record.changing(machine.state_dir) as promotion:
        promotion.rollout = 1 if why == "rollout" else None
        promotion.dropped = "it hangs" if why == "failed" else ""
    before = machine.boots
    assert (update(machine), machine.boots) == (True, before)
    machine.reboot()
    assert (machine.settle(), machine.carry, machine.tuned) == (True, None, set())
    assert machine.promotion.dropped


def test_a_rollback_ends_it(machine):
    machine.promote(VALUE, PARAMETER)

    def roll_back():
        if machine.carry and machine.carry.promoted and machine.tuned:
            history.retire(machine.state_dir)

    machine.meanwhile = roll_back
    assert update(machine)
    assert (machine.promotion, machine.carry, len(carried_trials(machine))) == (None, None, 1)


def test_a_new_dkms_module_has_the_kernel_installed_and_confirmed_again(machine):
    old = machine.promote(SYMBOL)
    machine.board.lacking = lambda kernel, stock: (
        ["the DKMS module zfs/2"] * (machine.promotion.trial == old.trial)
    )
    machine.fetch_source = lambda release: None
    machine.reboot()
    assert (machine.settle(), machine.tuned) == (True, {SYMBOL})
    assert history.earlier(machine.state_dir)[0].why == "its kernel lacks the DKMS module zfs/2"


def test_a_kernel_that_always_lacks_something_causes_no_loop(machine):
    machine.promote(SYMBOL)
    machine.board.lacking = lambda kernel, stock: ["the DKMS module zfs/2"]
    machine.reboot()
    assert (machine.settle(), machine.tuned, len(carried_trials(machine))) == (True, set(), 1)


def count_turns(machine):
    turns = itertools.count()
    machine.meanwhile = lambda: next(turns)
    update(machine)
    return next(turns)


def test_a_second_update_wins_whenever_it_arrives(tmp_path, long_campaign):
    def promoted(name):
        machine = Machine(tmp_path / name)
        machine.promote(VALUE, PARAMETER, SYMBOL)
        return machine

    for moment in range(1, count_turns(promoted("once")), 7):
        machine, turns = promoted(str(moment)), itertools.count()
        machine.meanwhile = lambda m=machine, t=turns, at=moment: (
            next(t) == at and m.install("6.3.0")
        )
        assert update(machine), moment
        assert (machine.promotion.stock, machine.tuned) == ("6.3.0", WORDS), moment
        assert machine.built[-1][0] == "6.3.0"
        assert list(machine.board.kernels) == [machine.promotion.kernel.release]


def run_with_deaths(folder, monkeypatch, deaths):
    """`deaths` maps the number of a commit or side effect to what strikes there."""
    machine = Machine(folder)
    old, count, save = machine.promote(VALUE, PARAMETER, SYMBOL), itertools.count(), Document.save

    def before_effect():
        if death := deaths.get(next(count)):
            raise death

    def save_between_effects(document, value):
        is_ours = document.path.stem in ("carry", "promotion", "history")
        effect = before_effect if is_ours and not machine.board.armed else lambda: None
        effect()
        save(document, value)
        effect()

    with monkeypatch.context() as patch:
        patch.setattr("autoosd.campaign.following.boots_to_find", lambda *_: 100)
        patch.setattr("autoosd.campaign.following._POLL_SECONDS", 600)
        patch.setattr(Document, "save", save_between_effects)
        machine.board.before_effect = before_effect
        assert update(machine)
    assert old.kernel.release not in {release for s, release, _ in machine.states if s == "6.2.0"}
    assert not machine.board.running().temporary
    assert (machine.promotion.origin or machine.promotion.tuning) == old.tuning
    return machine, next(count)


@pytest.mark.parametrize("death", [Crash, PowerCut])
def test_one_death_loses_nothing(tmp_path, monkeypatch, death):
    _, moments = run_with_deaths(tmp_path / "undisturbed", monkeypatch, {})
    # test_deaths.py has every moment of a campaign, which most of these are.
    for moment in random.Random(0).sample(range(moments), SAMPLED):
        machine, _ = run_with_deaths(tmp_path / str(moment), monkeypatch, {moment: death})
        if death is Crash:  # which may have hit the jump at boot, so that only the next one enters
            machine.reboot()
            machine.settle()
        assert (machine.tuned, machine.carry.state, len(machine.built)) == (WORDS, "carried", 1), (
            moment
        )


@settings(max_examples=5)
@given(st.dictionaries(st.integers(0, 500), st.sampled_from([Crash, PowerCut]), max_size=40))
def test_many_deaths_end_on_stock_or_on_what_was_proved_on_the_new_kernel(deaths):
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as monkeypatch:
        machine, _ = run_with_deaths(Path(folder), monkeypatch, deaths)
        if machine.tuned:
            assert machine.promotion.stock == "6.2.0"
        assert not (machine.carry and machine.carry.stages)


def test_a_change_of_the_settings_reaches_a_reboot_that_waits(machine, monkeypatch):
    machine.promote(PARAMETER)
    before, never = machine.boots, machine.settings.updates.but(reboots="never")
    machine.board.in_the_way = lambda: Blocker("it is noon", False)
    machine.install("6.2.0")
    loaded = iter([machine.settings, machine.settings, machine.settings.but(updates=never)])
    monkeypatch.setattr(follower_host, "load_settings", lambda: next(loaded))
    monkeypatch.setattr(follower_host, "ThisHost", lambda *_: machine)
    monkeypatch.setattr(follower_host.this_machine, "board", lambda _: machine.board.parts)
    monkeypatch.setattr(follower_host.time, "sleep", lambda seconds: None)
    follower_host.run(machine.state_dir)
    assert (next(loaded, None), machine.boots) == (None, before)


def test_a_newer_format_is_refused(machine):
    updates.stored(machine.state_dir).path.write_text('{"version": 2}')
    with pytest.raises(AutoosdError, match="has format 2"):
        machine.carry  # noqa: B018
