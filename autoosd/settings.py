"""Every setting, with its default and its meaning. `settings_files.py` reads and checks them.

The docstrings are the reference: docs/settings.md, autoosd.toml(5) and the shipped autoosd.toml
are generated from them. Their links are relative to docs/.
"""

import zlib
from pathlib import Path
from typing import Literal

from pydantic import Field

from autoosd.change import STAGES, Stage
from autoosd.host.accounts import BUILD_USER
from autoosd.schema import Model

SETTINGS_DIR = Path("/etc/autoosd")
STATE_DIR = Path("/var/lib/autoosd")
CACHE_DIR = Path("/var/cache/autoosd")
SuiteName = Literal["quick", "shell", "unixbench", "lmbench", "workload", "boot-time", "footprint"]
Means = Literal["nowayout", "stop_on_reboot=0", "unbind", "late hand-over", "early feeder"]
_LEAST_TO_CONVERSE = 16_000  # tokens; with fewer, the brief leaves no room for the tools' results


class CampaignSettings(Model):
    """What a campaign aims for, how much it may spend, and which knobs it tunes."""

    objective: str = Field(default="overall throughput", min_length=1, max_length=500)
    """What to improve, in your words. It steers the advisor. The benchmark judges the result."""
    trials: int = Field(default=10, ge=1)
    """The campaign ends after this many trials. Trials that look for the cause of a failure, or
    that combine, trim or complete earlier results, are not counted."""
    hours: float = Field(default=12.0, gt=0)
    """No new trial starts once trials have taken this long. Pauses count only on a hub."""
    builds: int = Field(default=6, ge=2)
    """How many kernels the search may build, the baseline included. Looking for the cause of a
    failure, and completing the champion, may build more."""
    trim_trials: int = Field(default=4, ge=0)
    """Trials at the end that [remove the champion's useless changes](measurement.md#trimming)."""
    sweep_runs: int = Field(default=48, ge=0, le=500)
    """The most runs that [a sweep](agent.md#sweeps) takes to find the best values in its ranges.
    They are not counted as trials. With 0, nothing is swept."""
    seed: int = 0
    """Another number gives another search."""
    sysctl: bool = True
    """Tunes runtime values, such as sysctls and files in /sys. They need no reboot."""
    cmdline: bool = True
    """Tunes boot parameters."""
    kconfig: bool = True
    """Tunes Kconfig symbols and the compiler's options. With this and `campaign.cmdline` false,
    nothing is ever rebooted."""
    pgo: bool = True
    """Ends the campaign with [a profile-guided build](compiler.md#profile-guided-builds). That
    takes two of `campaign.builds`, and is left out if there are fewer than four."""
    correct: bool = True
    """After a failed trial, [looks for the change that caused it](agent.md#correction)."""
    max_resets: int = Field(default=8, ge=1)
    """The campaign fails after this many unplanned resets with no candidate measured between
    them. Finding the cause of one failure can take six."""

    @property
    def stages(self) -> list[Stage]:
        """The stages whose knobs are tuned."""
        return [stage for stage in STAGES if getattr(self, stage)]


class BenchSettings(Model):
    """Which benchmark runs, for how many boots, and what counts as a difference."""

    suite: SuiteName | None = None
    """The [suite](workloads.md) that decides whether a candidate is faster. The default is
    `"workload"` if there is a `[workload]` table, and otherwise `"quick"`."""
    screen: bool = True
    """Gives each candidate a few boots first, and confirms only the promising ones. With `false`,
    every candidate gets `bench.boots` at once. A hub always screens."""
    screen_suite: SuiteName | None = None
    """A shorter suite, for screening. The default is `bench.suite`."""
    screen_boots: int = Field(default=3, ge=2, le=100)
    """Boots of each kernel that screen a candidate, from 2 to 100."""
    boots: int = Field(default=5, ge=3, le=100)
    """Further boots of each kernel that confirm a candidate, from 3 to 100."""
    most_boots: int = Field(default=24, ge=3, le=100)
    """A confirmation that looks good and is undecided goes on, up to this many boots of each."""
    margin_percent: float = Field(default=1.0, gt=0, le=50)
    """A difference smaller than this does not count as a gain."""
    layout_percent: float = Field(default=1.0, ge=0, le=10)
    """By how much a build's score varies with [its code layout](measurement.md#code-layout) alone,
    as a standard deviation. At 1, a new build must gain about 3.3%."""
    quiet_percent: float = Field(default=10.0, gt=0, le=100)
    """A benchmark starts only when the processors are at most this busy."""
    quiet_seconds: int = Field(default=120, ge=1, le=3600)
    """How long each boot waits for the processors to become that idle."""
    guards: dict[str, float] = {}
    """[Metrics](workloads.md#guards), each with the percentage by which it may get worse."""
    user: str = "nobody"
    """The user who runs every suite but your own workload."""
    unixbench: Path | None = None
    """The folder of a built UnixBench, which contains `Run`."""
    unixbench_tests: list[str] = []
    """Some of its tests, such as `["syscall", "pipe"]`. With none, the whole index runs."""
    unixbench_copies: int = Field(default=1, ge=1)
    """How many copies of each test run at once."""
    lmbench: Path | None = None
    """The folder of LMbench's programs. By default they are looked for in /usr/lib/lmbench/bin."""


class Metric(Model):
    """How one number is read from a workload's output. By default it is the run time."""

    pattern: str | None = None
    """A regular expression with one group, around [the number](workloads.md#numbers-and-units) in
    the output. The last match counts."""
    json_key: str | None = None
    """A path into JSON output, such as `"jobs.0.read.iops"`, in place of a pattern. With neither,
    the metric is the run time."""
    better: Literal["higher", "lower"] | None = None
    """`"higher"` or `"lower"`. It is required with a pattern or a `json_key`."""

    @property
    def lower_is_better(self) -> bool:
        """True unless `better` says "higher", since the default metric is a time."""
        return self.better != "higher"


class WorkloadSettings(Metric):
    """[Your own benchmark](workloads.md#your-workload), with its main metric and any others."""

    command: str = Field(min_length=1)
    """The shell script that is measured."""
    setup: str = ""
    """A script that runs before the command, and is not timed."""
    teardown: str = ""
    """A script that runs after the command, even if that failed."""
    timeout_seconds: int = Field(default=300, ge=1, le=86400)
    """The time limit of each of the three scripts."""
    user: str = "nobody"
    """The user who runs them."""
    metrics: dict[str, Metric] = {}
    """More metrics by name, each with its own `pattern` or `json_key`, and `better`."""


class BuildSettings(Model):
    """The source, the compiler, what a built kernel keeps, and a build's limits.

    If `build.source` or `[builder]` is set and kernels cannot be built, a campaign does not start.
    If neither is set, it tunes what it can, and logs what is missing.
    """

    source: Path | None = None
    """A source tree or tarball of the running kernel's version. The default is what `autoosctl
    source` finds. autoosd never writes to it, and copies a tree that has been built in."""
    cache_dir: Path = CACHE_DIR
    """Holds objects, ccache and built kernels. A user who cannot write there gets
    `~/.cache/autoosd`."""
    compiler: str | None = Field(default=None, min_length=1)
    """A program such as `"gcc-12"` or `"clang"`, which also compiles the build's own tools. The
    default is the compiler that built the stock kernel if that is installed, and otherwise gcc."""
    jobs: int | None = Field(default=None, ge=1)
    """Parallel compilations. The default is one for each processor that has 384 MiB to use."""
    distcc: list[str] = []
    """[distcc servers](builder.md#sharing-a-build-through-distcc) that compile for this machine,
    each as `"HOST[:PORT][/JOBS]"`."""
    modules: list[str] = []
    """Modules to build for trials although autoosd has never seen them loaded."""
    forgo: list[str] = []
    """Installed out-of-tree modules, such as those of DKMS, that a built kernel may do without."""
    keep: list[str] = []
    """Symbols, or globs such as `"CONFIG_NF_*"`, that no candidate may change."""
    btf: bool = False
    """Builds BTF into every trial's kernel, for a health check or workload that needs it. Each
    build then takes twice the time and ten times the disk."""
    user: str = BUILD_USER
    """The user who runs a campaign's builds."""
    memory_mib: int | None = Field(default=None, ge=256)
    """A build that needs more memory is ended, and the campaign pauses. The default is three
    quarters of the machine's memory."""
    spare_disk_mib: int = Field(default=512, ge=0)
    """A build that leaves less disk space free is ended, and the campaign pauses."""
    max_celsius: int = Field(default=85, ge=30, le=150)
    """A build is suspended at this temperature, until the hottest sensor is 5 degrees cooler."""


class BuilderSettings(Model):
    """[Another machine](builder.md) that builds this one's kernels."""

    url: str
    """The address of `autoosctl builder serve`."""
    token_file: Path | None = None
    """A file with the builder's token. Without it, the token comes from the systemd credential
    `builder-token`, or from `AUTOOSD_BUILDER_TOKEN`."""
    ca_file: Path | None = None
    """The certificates to trust for the builder, in place of the system's."""


class FleetSettings(Model):
    """The [hub](fleet.md) that this board joins, and how the board is known there."""

    url: str | None = None
    """The hub's address. Its builders then build for this board, unless `build.source` or
    `[builder]` is set."""
    token_file: Path | None = None
    """A file with the join token, or with an operator's. Without it, the token comes from the
    systemd credential `fleet-token`, or from `AUTOOSD_FLEET_TOKEN`."""
    ca_file: Path | None = None
    """The certificates to trust for the hub, in place of the system's."""
    plain_http: bool = False
    """Allows an `http://` address other than loopback."""
    name: str | None = Field(default=None, min_length=1, max_length=200)
    """The name under which the board joins. The default is its host name."""
    labels: dict[str, str] = {}
    """Up to 16 labels, such as the board's site and rack. A cap can name them."""


class StockSettings(Model):
    """The stock kernel's files, for a machine where autoosd does not find them."""

    image: Path | None = None
    """The running kernel's image, which may be a UKI. By default it is
    [looked for](boot-files.md#the-stock-kernels-files)."""
    initrd: Path | None = None
    """Its initramfs, or `"/dev/null"` if it has none. Built kernels then get none either."""
    config: Path | None = None
    """Its config. By default it is looked for in /boot and at /proc/config.gz."""
    unlocks_itself: bool = False
    """Set this if encrypted volumes open at boot with nobody present, as they do with Clevis."""


class WatchdogSettings(Model):
    """How long a boot may take, and overrides for the choice of a watchdog."""

    timeout_seconds: int = Field(default=300, ge=30, le=600)
    """From 30 to 600. A shutdown may take this long, and a boot twice as long. The chip's own
    timeout is [sized from the measured boot](watchdogs.md#the-drill), up to this."""
    device: str | None = None
    """The watchdog to use: its `identity` in /sys/class/watchdog, its module, or `"IPMI"`. By
    default any hardware watchdog may be chosen."""
    longest_seconds: int | None = Field(default=None, ge=8)
    """The chip's longest timeout, if neither sysfs nor [the table](watchdogs.md#drivers) has it."""
    means: list[Means] = []
    """The one [recipe](watchdogs.md#recipes) to drill, in place of the table's: some of
    `"unbind"`, `"late hand-over"`, `"early feeder"`, `"nowayout"` and `"stop_on_reboot=0"`."""


class HealthSettings(Model):
    """How long the health check waits, what it ignores, and what it must reach."""

    timeout_seconds: int = Field(default=180, ge=1, le=3600)
    """How long a boot has to bring everything back, and how long the health scripts may take
    together."""
    ignore: list[str] = []
    """Globs over [what the check compares](safety.md#health), such as `"unit:backup*"`,
    `"port:tcp:8080"` or `"taint:warning"`. What they match is not checked."""
    reach: list[str] = []
    """What must be reachable: `"HOST:PORT"` over TCP, or `"HOST"` by `ping`."""


class MannersSettings(Model):
    """The reboot policy, which says when the machine may be rebooted."""

    windows: list[str] = []
    """When reboots are allowed, in local time: `["Mon-Fri 22:00-06:00", "Sat,Sun 00:00-24:00"]`.
    The days are those on which a window opens. With no window, any time is allowed."""
    ignore: list[Literal["users", "packages", "inhibitors", "battery"]] = []
    """Reasons to delay a reboot that should not count: `"users"`, `"packages"`, `"inhibitors"`
    and `"battery"`."""
    linger_seconds: int = Field(default=3600, ge=0)
    """How long a trial's kernel may keep running while its next reboot is delayed."""
    hook_seconds: int = Field(default=600, ge=1)
    """The time limit of each drain, restore or notification script."""


class ChampionSettings(Model):
    """How a champion is promoted, and after how many failures it is dropped."""

    automatic: bool = False
    """When a campaign finishes, promotes its champion if that beats the promoted one."""
    modules: Literal["all", "in use"] = "all"
    """With `"in use"`, a promoted kernel has only the modules of its trial, and is
    [not whole](champions.md#a-promoted-kernel-is-whole)."""
    give_up: list[str] = []
    """[Features](features.md) that may be given up although something here uses them."""
    max_failures: int = Field(default=3, ge=1, le=10)
    """A promoted champion is dropped after this many failed boots or crashes in a row."""


class UpdatesSettings(Model):
    """How the promoted champion follows updates of the stock kernel."""

    follow: bool = True
    """After an update, its changes are [confirmed on the new kernel](updates.md), and promoted
    again."""
    reboots: Literal["in window", "allowed", "never"] = "in window"
    """Whether that may reboot the machine, which all but runtime values need. With `"in window"`
    it may only if `manners.windows` is set, and with `"allowed"` also if that is not. The rest of
    the reboot policy always holds."""
    boots: int = Field(default=3, ge=3, le=100)
    """Boots of each kernel that confirm the gain. If they leave it open, more follow, up to
    `bench.most_boots`."""


class SigningSettings(Model):
    """The key that signs built kernels and their modules, for Secure Boot."""

    key: Path = SETTINGS_DIR / "signing/key.pem"
    """A private key in PEM, with no passphrase. If it exists, built kernels are
    [signed](champions.md#secure-boot). `autoosctl signing-key` makes one."""
    certificate: Path = SETTINGS_DIR / "signing/certificate.der"
    """Its certificate, in DER or PEM."""


class MonitorSettings(Model):
    """Where the Prometheus metrics are written."""

    metrics_file: Path | None = None
    """A file in which the [metrics](operating.md#metrics) are kept up to date."""


class SecuritySettings(Model):
    """Whether defences may be given up for speed, and which."""

    policy: Literal["keep", "price", "trade"] = "keep"
    """`"keep"` lowers no defence, `"price"` only measures what they cost, and `"trade"` gives up
    the ones that you name. See [the policy](agent.md#the-security-policy)."""
    trade: list[str] = []
    """The defences that `"trade"` gives up, as knobs or globs:
    `["init_on_alloc", "CONFIG_SLAB_FREELIST_*"]`."""


class LlmSettings(Model):
    """[The language model](model.md) that advises. Without this table, the catalog advises."""

    api: Literal["openai", "anthropic"] = "openai"
    """`"openai"` or `"anthropic"`."""
    base_url: str
    """The server's address, with no password and no query. Proxies come from the environment."""
    model: str = Field(min_length=1)
    """The model's name at that server, or Azure's deployment."""
    api_version: str | None = None
    """Azure's `api-version`. Setting it also selects Azure's paths and its header for the key."""
    key_file: Path | None = None
    """A file with the API key. Without it, the key comes from the systemd credential `llm-key`, or
    from `AUTOOSD_LLM_API_KEY`."""
    temperature: float | None = Field(default=None, ge=0, le=2)
    """By default none is sent, since reasoning models refuse one."""
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh"] | None = None
    """How much a reasoning model thinks: `"none"`, `"minimal"`, `"low"`, `"medium"`, `"high"` or
    `"xhigh"`, as far as the model takes them. By default the server decides."""
    method: Literal["auto", "conversation", "walk"] = "auto"
    """How the model advises: in a `"conversation"` with tools, or in the `"walk"` through the
    Kconfig menus. `"auto"` holds a conversation, and walks if the model cannot hold one, or if
    `window_tokens` or `search_tokens` is under 16,000."""
    native_tools: bool = True
    """With `false`, tools are called in plain JSON. That also happens if the server has none."""
    timeout_seconds: int = Field(default=180, ge=1)
    """The time limit of one request."""
    window_tokens: int | None = Field(default=None, ge=4000)
    """The server's context size, from 4,000 up. Each request and its reply are made to fit."""
    reply_tokens: int | None = Field(default=None, ge=256)
    """The limit on a reply, thoughts included. The default is 1,500 in the walk and 4,096 in a
    conversation. It is 8,192 once the model is known to think, or a reply is cut off."""
    conversation_calls: int = Field(default=12, ge=1, le=1000)
    """Requests in one conversation, retries included. A lower `search_calls` applies too."""
    search_calls: int = Field(default=20, ge=4, le=1000)
    """Requests in a campaign's first walk, retries included."""
    search_tokens: int = Field(default=40_000, ge=1)
    """The prompt tokens of one conversation, without those that the server has cached, or of the
    first walk. Each request of a walk gets an equal share, of at least 1,500."""
    round_calls: int = Field(default=4, ge=4, le=1000)
    """Requests in each later walk."""
    pruning: bool = True
    """With `false`, the walk offers the options of every menu."""
    explanations: int = Field(default=1, ge=0, le=8)
    """Rounds in which the walk has the model explain its picks, from 0 to 8."""
    catalog: bool = True
    """With `false`, the model is shown nothing of the catalog. The walk then offers only Kconfig
    symbols."""
    cache: bool = True
    """Answers a repeated request from the stored reply."""
    send_logs: bool = True
    """With `false`, the model is told only the one-line cause of a failure."""
    send_workload: bool = False
    """With `true`, the model is shown `workload.setup` and `workload.command`, which helps it. By
    default it gets only the program's name, since a command may hold a password."""
    daily_calls: int = Field(default=200, ge=0)
    """The most requests in any 24 hours, over all campaigns and `autoosctl propose`."""
    daily_tokens: int = Field(default=500_000, ge=0)
    """The most tokens in any 24 hours, for prompts and replies together."""
    daily_cost: float | None = Field(default=None, ge=0)
    """The highest cost in any 24 hours. It needs both prices, and is in their currency."""
    prompt_price: float | None = Field(default=None, ge=0)
    """The price of a million prompt tokens."""
    cached_price: float | None = Field(default=None, ge=0)
    """The price of a million prompt tokens from the server's cache. By default `prompt_price`."""
    reply_price: float | None = Field(default=None, ge=0)
    """The price of a million reply tokens."""
    unavailable: Literal["wait", "catalog"] = "wait"
    """While the model is down or its budget is spent, the campaign waits. With `"catalog"`, it
    goes on with the catalog's advice."""

    @property
    def converses(self) -> bool:
        """Whether a round starts as a conversation, and not as a walk."""
        room = min(self.window_tokens or self.search_tokens, self.search_tokens)
        return self.method == "conversation" or (
            self.method == "auto" and room >= _LEAST_TO_CONVERSE
        )


class Settings(Model):
    """All the settings, with a field for each table."""

    # Checking the defaults would compile each table a second time, at every start.
    campaign: CampaignSettings = CampaignSettings.trusted()
    bench: BenchSettings = BenchSettings.trusted()
    build: BuildSettings = BuildSettings.trusted()
    builder: BuilderSettings | None = None
    fleet: FleetSettings = FleetSettings.trusted()
    stock: StockSettings = StockSettings.trusted()
    watchdog: WatchdogSettings = WatchdogSettings.trusted()
    health: HealthSettings = HealthSettings.trusted()
    manners: MannersSettings = MannersSettings.trusted()
    champion: ChampionSettings = ChampionSettings.trusted()
    updates: UpdatesSettings = UpdatesSettings.trusted()
    signing: SigningSettings = SigningSettings.trusted()
    monitor: MonitorSettings = MonitorSettings.trusted()
    security: SecuritySettings = SecuritySettings.trusted()
    llm: LlmSettings | None = None
    workload: WorkloadSettings | None = None

    @property
    def suite(self) -> SuiteName:
        """The suite that gives verdicts: the named one, or else the workload, or else `quick`."""
        return self.bench.suite or ("workload" if self.workload else "quick")

    @property
    def screen_suite(self) -> SuiteName:
        """The suite that screens candidates, which by default also gives the verdicts."""
        return self.bench.screen_suite or self.suite

    @property
    def benchmark_id(self) -> str:
        """A checksum that changes with any setting that would make two scores incomparable."""
        bench, suites = self.bench, [self.suite, self.screen_suite]
        used: list[object] = [*suites]
        if "unixbench" in suites:
            used += [bench.unixbench_tests, bench.unixbench_copies]
        if "workload" in suites and (load := self.workload):
            used += [load.command, load.setup, load.pattern, load.json_key, load.better]
        return f"{zlib.crc32(repr(used).encode()):08x}"
