"""The first step of a trial: its kernels are built and installed, and its boots are planned."""

from collections.abc import Callable
from dataclasses import dataclass

from autoosd.build import flags
from autoosd.build.builder import Builder, BuildSpec, Modules
from autoosd.build.kconfig.config import Config
from autoosd.errors import KernelError
from autoosd.host.journal import Event, report, show_status
from autoosd.kexec.image import Kernel
from autoosd.settings import BenchSettings
from autoosd.trial import state_machine
from autoosd.trial.board import KernelStore
from autoosd.trial.records import Campaign, Role, Trial
from autoosd.trial.store import Store


@dataclass
class Building:
    """Changes the trial and the campaign. The caller stores them."""

    store: Store
    installed: KernelStore
    builder: Callable[[], Builder]
    bench: BenchSettings
    campaign: Campaign
    trial: Trial

    def run(self) -> None:
        """Make the trial ready to boot, or end it."""
        if untrained := self._untrained_config():
            self._plan_training(untrained)
            return
        trial, kernels = self.trial, self._kernels()
        if trial.outcome:
            return
        if rival := self._same_as_measured(kernels["candidate"]):
            rival.lacks, rival.not_built = trial.lacks, trial.not_built
            self.store.save(rival)
            trial.end("passed", f"its image is the very one that trial {rival.id} has measured")
            return
        trial.kernels = {str(role): kernel for role, kernel in kernels.items()}
        trial.schedule = self._schedule(list(kernels))
        trial.screened = len(trial.schedule) if self._is_screened else 0

    def _untrained_config(self) -> Config | None:
        """Return the candidate's config if it wants a profile, and its rival's will not do."""
        experiment = self.trial.experiment
        config = self.store.config(experiment.config) if experiment.config else {}
        if not flags.is_untrained(config):
            return None
        rival = self.store.trial(experiment.rival or 0)
        # Such as the champion that it completes, whose code differs at most by debug information.
        if rival and rival.experiment.config and _built_in(rival) == _built_in(self.trial):
            digest = self.store.config(rival.experiment.config)[flags.PGO]
            use_profile(self.store, self.trial, digest)
            return None
        return config

    def _plan_training(self, config: Config) -> None:
        """Make the trial one boot of the training kernel. After that, it is built again."""
        trial, builder = self.trial, self.builder()
        try:
            training = flags.for_training(config, builder)
            kernel = self._kernel("training", training, self.campaign.setup.wanted_modules)
        except KernelError as error:
            state_machine.give_up_on("training", self.campaign, trial, str(error))
            return
        trial.kernels, trial.schedule = {"training": kernel}, ["training"]
        trial.toolchain = builder.toolchain()

    @property
    def _is_screened(self) -> bool:
        experiment = self.trial.experiment
        if self.campaign.request.purpose == "carry":  # its gain was proved before
            return False
        return experiment.is_screened and (self.bench.screen or experiment.purpose == "point")

    def _schedule(self, roles: list[Role]) -> list[Role]:
        experiment, request = self.trial.experiment, self.campaign.request
        if experiment.purpose == "probe":
            failed = self.store.trial(experiment.corrects or 0)
            return state_machine.probe_schedule(failed) if failed else ["candidate"]
        if experiment.purpose == "point":
            return ["candidate"] if self.trial.reference else ["stock", "candidate"]
        if self._is_screened:
            return state_machine.schedule(roles, self.bench.screen_boots)
        # Every other lease goes backwards, so that a board's warming up cancels out.
        if (request.lease or 0) % 2:
            roles.reverse()
        return state_machine.schedule(roles, request.boots or self.bench.boots)

    def _kernels(self) -> dict[Role, Kernel]:
        trial, campaign, stock = self.trial, self.campaign, self.campaign.setup.stock
        kernels: dict[Role, Kernel] = {"stock": stock}
        cause = "it has failed before"
        modules = campaign.setup.wanted_modules if "modules" in trial.lacks else None
        if campaign.baseline and trial.wants_baseline:
            try:
                kernels["baseline"] = self._kernel(
                    "baseline", self.store.config(campaign.baseline), modules
                )
            except KernelError as error:
                campaign.baseline, cause = None, str(error)
        if not campaign.baseline and trial.needs_baseline:
            state_machine.give_up_on("baseline", campaign, trial, cause)
            return kernels
        config = trial.experiment.config and self.store.config(trial.experiment.config)
        try:
            kernels["candidate"] = self._kernel("candidate", config, modules) if config else stock
        except KernelError as error:
            trial.end("failed", str(error))
        return kernels

    def _kernel(self, role: Role, config: Config, modules: Modules) -> Kernel:
        """Return the kernel of a config, after building and installing it if need be."""
        builder, setup = self.builder(), self.campaign.setup
        spec = BuildSpec(builder.toolchain(), config)
        if kernel := self.installed.find(spec, modules):
            return kernel
        doing = f"trial {self.trial.id}: building the {role} kernel"
        report(Event.BUILDING, doing, trial=self.trial.id, role=role)
        bundle = builder.build(
            spec.config, lambda objects: show_status(f"{doing}, {objects} objects so far"), modules
        )
        return self.installed.install(bundle, spec, setup.modules, setup.stock.initrd is not None)

    def _same_as_measured(self, kernel: Kernel) -> Trial | None:
        """Return the champion that this trial completes, if it has only gained modules."""
        experiment = self.trial.experiment
        if experiment.purpose != "complete" or not (
            rival := self.store.trial(experiment.rival or 0)
        ):
            return None
        # A kernel's record has the checksum of its image and its initramfs.
        is_same = (rival.kernels["candidate"], rival.changes) == (kernel, self.trial.changes)
        return rival if is_same else None


def use_profile(store: Store, trial: Trial, digest: str) -> None:
    """Have the trial's candidate built with this training profile. The caller stores the trial."""
    assert trial.experiment.config
    guided = store.config(trial.experiment.config) | {flags.PGO: digest}
    trial.experiment = trial.experiment.but(config=store.save_config(guided))
    trial.kernels, trial.schedule = {}, []


def _built_in(trial: Trial) -> set[str]:
    return {change.assignment for change in trial.changes if change.is_built_in}
