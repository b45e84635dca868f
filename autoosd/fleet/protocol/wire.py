"""What boards, builders and operators say to a hub. Its OpenAPI description is made from these.

A board refuses fields that it does not know, so an answer may have a new one only if the request
shows that the board knows it.
"""

from typing import Literal

from pydantic import Field

from autoosd.bench.metrics import Shift
from autoosd.build.builder import Toolchain
from autoosd.build.jobs import Question
from autoosd.change import Change, Stage
from autoosd.host.topology import Topology
from autoosd.knobs.lessons import Lesson
from autoosd.machine.profile import WorkloadProfile
from autoosd.machine.snapshot import Snapshot
from autoosd.machine.survey import Survey
from autoosd.schema import Model

API = "/api/v1"
CREDENTIAL, TOKEN_VARIABLE = "fleet-token", "AUTOOSD_FLEET_TOKEN"
BUILDER_VERSION = 2
LARGEST_BODY = 8 << 20
MOST_LABELS, MOST_METRICS = 16, 100
LEASE_SECONDS = 3 * 3600  # from the last heartbeat; a board sends none from a trial's boots
Role = Literal["operator", "viewer", "join", "board", "builder"]
TaskKind = Literal["trial", "rollout", "rollback"]


class Joining(Model):
    """A board's request to join, with the credential that it will use from then on."""

    name: str = Field(min_length=1, max_length=200)
    # The board makes it, so a reply that is lost costs nothing.
    credential: str = Field(min_length=32, max_length=200)


class Welcome(Model):
    """The hub's answer to a board that joins."""

    device: int
    public_key: str  # that kernels are signed with


class Profile(Model):
    """A board's machine and workload. Boards that agree in the first five fields form a class."""

    hardware: str = Field(max_length=500)
    stock: str = Field(max_length=500)
    yardstick: str = Field(max_length=100)  # its benchmark ID
    config: str
    cmdline: list[str] = []  # the knobs on its command line; their values may name the machine
    suite: str = Field(default="quick", max_length=100)
    objective: str = Field(default="overall throughput", max_length=500)
    target: str = Field(max_length=100)  # the version and architecture of its kernel's source
    kinds: list[Stage]  # the stages that it can tune
    modules: list[str] = []
    in_use: dict[str, str] = {}
    runtime: dict[str, str] = {}
    domains: dict[str, str] = {}  # what its hardware allows for each knob
    topology: Topology = Topology()
    administered: list[str] = []
    features: dict[str, str] = {}  # those in use, each with what uses it
    context: Snapshot = Snapshot()
    survey: Survey = Survey()


class Classed(Model):
    """The hub's answer to a profile: the ID of the board's class."""

    board_class: str


class Heartbeat(Model):
    """A board's periodic report. `attention` says why it needs a person, if it does."""

    labels: dict[str, str] = {}
    lease: int | None = None  # the one that it is working on
    available: bool = True  # it could reboot now
    rollout: int | None = None  # whose champion it has promoted
    running: bool = False  # whether it is running that champion
    attention: str = Field(default="", max_length=2000)
    key: str = Field(default="", max_length=100)  # the fingerprint of the signing key it trusts


class Lease(Model):
    """A task that one board is to carry out: a trial, a rollout or a rollback."""

    id: int
    kind: TaskKind
    changes: list[Change] = []
    boots: int = Field(default=1, ge=1, le=100)
    modules: list[str] = []
    rollout: int | None = None
    approved: bool = False  # the operator accepts its unclassified changes


class Key(Model):
    """A hub's public key for kernels, with the signature on it of the key that it has replaced."""

    public_key: str
    endorsement: str  # empty if that key was lost


class Orders(Model):
    """The hub's answer to a heartbeat, with the seconds until the next one."""

    lease: Lease | None = None
    recalled: bool = False  # give the present lease up
    interval: float = Field(default=30, gt=0, le=3600)
    keys: list[Key] = []  # those after the board's; only for a board that has named its own


class Result(Model):
    """How a lease has ended, with a ratio of scores for each boot that was measured."""

    # A board that has `declined` would again. A `void` lease says nothing about the changes.
    outcome: Literal["done", "failed", "declined", "void"]
    cause: str = Field(default="", max_length=2000)
    against_stock: list[float] = []
    against_baseline: list[float] = []
    lessons: list[Lesson] = []  # the culprits with which the board has repeated its failure
    metrics: list[Shift] = []  # against stock
    profile: WorkloadProfile | None = None  # of the candidate


class Claim(Model):
    """A builder's request for a job that suits its toolchain."""

    toolchain: Toolchain
    builds: bool  # or questions, which must not wait behind a build
    version: int = 1  # of the jobs that it can read


class Work(Model):
    """The job that a builder is given. It is empty if none is waiting."""

    key: str | None = None
    question: Question | None = None


class Report(Model):
    """A builder's progress on a job, its answer, or the cause of its failure."""

    state: Literal["working", "done", "failed", "error"]
    objects: int = Field(default=0, ge=0, le=1 << 30)
    answer: str = ""


class TokenRequest(Model):
    """An operator's request for a new token."""

    role: Literal["operator", "viewer", "join", "builder"]
    name: str = Field(min_length=1, max_length=200)


class RolloutRequest(Model):
    """An operator's request to roll changes out to a class."""

    changes: list[Change] = []  # by default, the class's champion's
    approved: bool = False
    soak_seconds: int = Field(default=1800, ge=0, le=1 << 25)
    silence_seconds: int = Field(default=600, ge=1, le=1 << 25)


class Caps(Model):
    """The most boards that may hold a lease, and so be out of service, at one time."""

    fleet: int | None = Field(default=None, ge=1, le=1 << 30)  # by default, a fifth of the boards
    labels: dict[str, int] = {}  # for each value of that label


class CapsChange(Model):
    """A change of some caps. The others stay as they are."""

    fleet: int | None = Field(default=None, ge=0, le=1 << 30)  # 0 restores the default
    labels: dict[str, int | None] = {}  # null removes that label's cap


def target_of(version: str, arch: str) -> str:
    """Return the name by which a job is matched with a builder, such as `6.1.7 x86`."""
    return f"{version} {arch}"
