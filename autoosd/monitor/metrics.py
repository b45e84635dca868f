"""The state in Prometheus's text format, for node_exporter's textfile collector."""

import time
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from autoosd.deploy import record, updates, verification
from autoosd.errors import EXPECTED, explain
from autoosd.host import files, kernel
from autoosd.host.journal import Event, report
from autoosd.settings import Settings
from autoosd.trial.records import Status
from autoosd.trial.store import Store

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry


def _registry(store: Store, settings: Settings) -> "CollectorRegistry":
    # Only with a metrics file does a trial's boot need these.
    from prometheus_client import CollectorRegistry, Gauge

    from autoosd.deploy.champions import Champions

    registry = CollectorRegistry()

    def gauge(name: str, meaning: str, value: float) -> None:
        Gauge(f"autoosd_{name}", meaning, registry=registry).set(value)

    def gauges(name: str, meaning: str, label: str, values: Mapping[str, float]) -> None:
        family = Gauge(f"autoosd_{name}", meaning, [label], registry=registry)
        for word, value in values.items():
            family.labels(word).set(value)

    campaign, drill = store.campaign(), store.drill.load()
    promotion = record.stored(store.directory).load()
    ended, seconds = store.totals(campaign) if campaign else (0, 0.0)
    now = campaign.status if campaign else "none"
    statuses = {name: name == now for name in ("none", *get_args(Status))}
    gauges("campaign_status", "1 for the latest campaign's status.", "status", statuses)
    gauge("campaign_trials", "Its trials that have ended.", ended)
    gauge("campaign_seconds", "The time that they took.", seconds)
    resets = campaign.resets if campaign else 0
    gauge("campaign_resets", "Unplanned resets in a row.", resets)
    if (best := Champions(store, settings).champion()) and (gain := best.observation.against_stock):
        bounds = {"estimate": gain.ratio, "low": gain.low, "high": gain.high}
        ratios = {name: value for name, value in bounds.items() if value}
        gauges("champion_ratio", "The champion's score over stock's.", "bound", ratios)
    passed = bool(drill and drill.stage == "passed")
    gauge("drill_passed", "1 if the last drill has passed.", passed)
    state = "none"
    if promotion:
        running = promotion.healthy_boot == kernel.boot_id()
        state = "dropped" if promotion.dropped else "running" if running else "waiting"
    names = ("none", "waiting", "running", "dropped")
    states = {name: name == state for name in names}
    gauges("promotion", "1 for the promoted champion's state.", "state", states)
    findings = verification.verify(promotion) if promotion and not promotion.dropped else []
    in_effect = {finding.knob: finding.state == "in effect" for finding in findings}
    gauges("change_in_effect", "1 for each promoted change that is in effect.", "knob", in_effect)
    overridden = sum(finding.state == "overridden" for finding in findings)
    gauge("changes_overridden", "Promoted changes that something else has undone.", overridden)
    waits = promotion and updates.pending_update(promotion, settings)
    gauge("kernel_update_pending", "1 if a newer kernel is installed, and waits.", bool(waits))
    carry = updates.stored(store.directory).load()
    states = {name: name == (carry.state if carry else "none") for name in updates.STATES}
    gauges("carry", "1 for how the last kernel update was followed.", "state", states)
    gauge("written_timestamp_seconds", "When this was written.", int(time.time()))
    return registry


def render(state_dir: Path, settings: Settings) -> str:
    """Return the metrics as text."""
    from prometheus_client import generate_latest

    with closing(Store(state_dir)) as store:
        return generate_latest(_registry(store, settings)).decode()


def publish(state_dir: Path, settings: Settings) -> None:
    """Write the metrics file, if one is set. A failure is no reason to stop a campaign."""
    if path := settings.monitor.metrics_file:
        try:
            files.write_text(path, render(state_dir, settings))
        except EXPECTED as error:
            report(Event.NOTICE, f"monitor.metrics_file is not written: {explain(error).cause}")
