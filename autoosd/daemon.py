"""The autoosd service: starts or resumes a campaign, and leaves the machine safe when it exits."""

import argparse
import signal
import time
import traceback
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from autoosd import __version__, notices
from autoosd.campaign.driver import WAIT_SECONDS, Driver
from autoosd.deploy.keeper import Keeper
from autoosd.errors import EXPECTED, AutoosdError, explain
from autoosd.host import journal, kernel, systemd
from autoosd.host.journal import Event, report
from autoosd.kexec import reboot
from autoosd.machine import health_check, reboot_policy
from autoosd.monitor import metrics
from autoosd.settings import STATE_DIR, Settings
from autoosd.settings_files import load_settings
from autoosd.trial import this_machine
from autoosd.trial.interrupt import (
    expect_reboot,
    leave,
    reason_for_stop,
    release_machine,
    return_to_service,
)
from autoosd.trial.records import Request
from autoosd.trial.store import Store, writer_lock

if TYPE_CHECKING:
    from autoosd.campaign.searching import BoardSearch

CRASH_STATUS = 70  # systemd restarts the daemon after this, and not after 1 or 2


class Terminated(BaseException):
    """Raised when the daemon receives SIGTERM or SIGINT."""


def _on_signal(number: int, frame: object) -> None:
    _ignore_signals()
    raise Terminated


def _ignore_signals() -> None:
    # A handler, because children would inherit SIG_IGN.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: None)


def _leave_champion(store: Store, settings: Settings) -> None:
    """Reboot into stock to start a campaign. While that is active, no boot enters the champion."""
    while blocker := reboot_policy.blocker(settings.manners):
        journal.show_status(f"waiting to reboot into the stock kernel: {blocker.why}")
        time.sleep(WAIT_SECONDS)
    store.mark_drained(True)
    reboot_policy.run_hooks("drain", settings.manners)
    _ignore_signals()
    store.request.save(store.request.load() or Request())
    store.resume_at_boot(True)
    report(Event.REBOOTING_TO_STOCK, "rebooting into the stock kernel, to start from there")
    reboot.reboot_through_firmware()


def _search(store: Store, settings: Settings) -> "BoardSearch":
    from autoosd.campaign.searching import BoardSearch

    return BoardSearch.here(store, settings)


def _serve(store: Store, settings: Settings) -> None:
    if this_machine.running().promoted:
        _leave_champion(store, settings)
        return
    if this_machine.running().on_stock:
        # The network and the watchdog's driver may have yet to come up.
        health_check.await_start_up(settings.health)
    campaign, request = store.campaign(), store.request.load()
    # With the marker alone, this start comes from a boot or a crash. Otherwise, from a person.
    if not campaign or request or not store.resumes_at_boot:
        store.resume_at_boot(False)
        store.request.delete()
        request, drill = request or Request(), store.drill.load()
        if request.purpose == "drill" or (drill and drill.stage == "failed"):
            store.drill.delete()
        if not campaign or campaign.ended:
            from autoosd.campaign.opening import new_campaign  # see Driver.make_search

            campaign = new_campaign(store, settings, request)
        campaign.status, campaign.note = "active", ""
        store.hold_reserve()
        store.save(campaign)
        store.resume_at_boot(True)
        message = f"campaign {campaign.id} is running"
        if campaign.request.purpose == "tune":
            message += f", advised by the {campaign.search.advisor}"
        report(Event.CAMPAIGN_RUNNING, message, campaign=campaign.id)
    if campaign.request.purpose != "drill" and campaign.setup.benchmark_id != settings.benchmark_id:
        raise AutoosdError(
            "the benchmark's settings have changed, and scores could not be compared",
            "put them back, or `autoosctl stop` this campaign",
        )
    machine = this_machine.board(settings)
    if this_machine.running().on_stock:
        store.remember_modules(kernel.loaded_modules())
        Keeper(store, machine, settings).deactivate()
    Driver(store, machine, settings, lambda: _search(store, settings)).run()


def _on_stop(store: Store) -> None:
    campaign = store.campaign()
    if not campaign or not store.resumes_at_boot:
        store.request.delete()
        return
    queued = systemd.queued_units()
    if "kexec.target" in queued:
        return  # our own jump
    if "shutdown.target" in queued:
        reboot.unload()
        expect_reboot(store, campaign, "the machine was shut down")
        return
    release_machine()
    if campaign.status == "active":
        status, note = reason_for_stop()
        leave(store, campaign, status, note)
        report(Event.CAMPAIGN_ENDED, f"campaign {campaign.id} {status}", status=status)


def _on_error(store: Store, error: AutoosdError) -> None:
    """Pause, so that `systemctl start` goes on from here once the cause is mended."""
    campaign = store.campaign()
    if campaign and campaign.status == "active":
        reboot.unload()
        store.release_reserve()
        leave(store, campaign, "paused", str(error))


def _run(settings_file: Path | None, state_dir: Path) -> None:
    with writer_lock(state_dir):
        try:
            with closing(Store(state_dir, writable=True)) as store:
                _supervise(store, settings_file)
        except EXPECTED:
            # Even with no state to go by, an error must not leave the machine on a candidate.
            if this_machine.running().temporary:
                with suppress(*EXPECTED):
                    reboot.reboot_through_firmware()
            raise


def _supervise(store: Store, settings_file: Path | None) -> None:
    settings = Settings()
    try:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, _on_signal)
        settings = load_settings(settings_file)
        journal.ready()
        _serve(store, settings)
        _ignore_signals()
    except Terminated:
        _on_stop(store)
    except EXPECTED as error:
        _ignore_signals()
        with suppress(*EXPECTED):  # on a full disk, the first error is the one to tell
            _on_error(store, explain(error))
        notices.post(store.directory, "attention", str(explain(error)))
        raise
    finally:
        metrics.publish(store.directory, settings)
        return_to_service(store)


def main(argv: list[str] | None = None) -> int:
    """Run the daemon, which must be autoosd.service, and return its exit status."""
    parser = argparse.ArgumentParser(
        prog="autoosd", description="Tune this machine's kernel. Run it as autoosd.service."
    )
    parser.add_argument("--version", action="version", version=f"autoosd {__version__}")
    parser.add_argument("--settings", type=Path, metavar="FILE")
    parser.add_argument("--state-dir", type=Path, default=STATE_DIR, metavar="DIR")
    arguments = parser.parse_args(argv)
    try:
        if not systemd.is_service(systemd.DAEMON_UNIT):
            load_settings(arguments.settings)
            # After the jump it is the unit that starts, with the unit's own arguments.
            raise AutoosdError(
                "a campaign outlives reboots only as a service", "run `systemctl start autoosd`"
            )
        _run(arguments.settings, arguments.state_dir)
    except EXPECTED as error:
        problem = explain(error)
        report(Event.ERROR, str(problem))
        return problem.exit_status
    except Exception:
        traceback.print_exc()
        return CRASH_STATUS
    return 0
