"""The command that builds more modules for the promoted kernel."""

from argparse import Namespace
from contextlib import closing

from autoosd.build.additions import Additions
from autoosd.build.builder import BuildSpec
from autoosd.build.jobs import MODULE_NAME
from autoosd.build.kernels import Kernels
from autoosd.cli.output import Reply
from autoosd.cli.progress import count_objects, progress
from autoosd.deploy import record
from autoosd.doctor.build import choose_builder
from autoosd.errors import AutoosdError, InputError
from autoosd.settings_files import load_settings
from autoosd.trial.store import Store, writer_lock


@progress("preparing the build")
def add(arguments: Namespace) -> Reply:
    """Build more modules for the promoted kernel, and install them."""
    if bool(arguments.names) == arguments.all:
        raise InputError("either name modules, or give --all", "see `autoosctl add-modules --help`")
    if odd := [name for name in arguments.names if not MODULE_NAME.fullmatch(name)]:
        raise InputError(f"{odd[0]!r} is not a module's name", "give names as lsmod prints them")
    settings = load_settings(arguments.settings)
    promotion = record.stored(arguments.state_dir).load()
    with closing(Store(arguments.state_dir)) as store:
        trial = store.trial(promotion.trial) if promotion and not promotion.dropped else None
        if not (promotion and trial and trial.experiment.config):
            raise AutoosdError("no built kernel is promoted", "the stock kernel has its modules")
        config = store.config(trial.experiment.config)
        stock = next(c.setup.stock for c in store.campaigns() if c.id == trial.experiment.campaign)
    names = {name.replace("-", "_") for name in arguments.names}
    # With the campaign's lock, since a build would disturb its measurements.
    with writer_lock(arguments.state_dir):
        builder = choose_builder(settings, stock.release)
        bundle = builder.build(config, count_objects, None if arguments.all else names)
        spec = BuildSpec(builder.toolchain(), config)
        kernels = Kernels(settings.build.cache_dir, additions=Additions(settings))
        added = kernels.add_modules(bundle, spec, names)
    release = promotion.kernel.release
    return Reply(
        {"release": release, "added": added}, f"Linux {release} has {len(added)} more modules."
    )
