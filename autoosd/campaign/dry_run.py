"""The search as a campaign would run it now, for commands that only look ahead."""

from dataclasses import replace
from functools import cache

from autoosd.campaign.opening import new_campaign
from autoosd.campaign.searching import BoardSearch
from autoosd.change import BUILD
from autoosd.doctor.build import choose_builder
from autoosd.errors import AutoosdError
from autoosd.experiment import SearchState
from autoosd.search.searcher import Searcher
from autoosd.settings import Settings
from autoosd.trial import this_machine
from autoosd.trial.records import Campaign, Request
from autoosd.trial.store import Store


def campaign(store: Store, settings: Settings, request: Request) -> Campaign:
    """Return the campaign that a request would start. From here on, the store saves nothing."""
    store.detach()
    if this_machine.running().on_stock:
        return new_campaign(store, settings.but(llm=None), request)
    return _like_the_last(store, settings, request)


def searcher(store: Store, settings: Settings, new: Campaign, profiled: bool = False) -> Searcher:
    """Return the searcher of that campaign. It logs nothing, and asks no model.

    With `profiled`, the benchmark is run for its profile, as before a campaign's first advice.
    """
    search = replace(
        BoardSearch.here(store, settings),
        builder=cache(lambda: choose_builder(settings, new.setup.stock.release)),
    )
    if profiled:
        new.survey = search.board.bench.survey(profiled=True)
    return replace(search.searcher(new, []), say=lambda event, line: None)


def _like_the_last(store: Store, settings: Settings, request: Request) -> Campaign:
    """Return a new campaign from stored facts: stock cannot be examined under another kernel."""
    if not (campaigns := store.campaigns()):
        raise AutoosdError("this machine is not running its stock kernel", "reboot it first")
    stock = campaigns[0].setup.stock_identity
    with_builds = (c for c in campaigns if c.baseline and c.setup.stock_identity == stock)
    last = next(with_builds, campaigns[0])
    stages = [stage for stage in settings.campaign.stages if stage != BUILD or last.baseline]
    setup = last.setup.but(stages=stages, objective=settings.campaign.objective)
    return Campaign(
        request=request, setup=setup, search=SearchState(advisor="user"), baseline=last.baseline
    )
