"""The hub's database as it is today. Each change here needs a migration."""

from sqlalchemy import (
    Boolean,
    Column,
    Float,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    false,
)

metadata = MetaData()

# One row. Whoever updates it first in a transaction is alone in steering the fleet.
fleet = Table(
    "fleet",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("paused", Boolean, nullable=False),
    Column("caps", Text, nullable=False),
)
classes = Table(
    "classes",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("profile", Text, nullable=False),
    Column("lessons", Text, nullable=False),
    Column("desired", Integer),  # the rollout that its boards should run; null for stock
    Column("inherits", Integer),  # the rollout that they ran on their previous stock kernel
    Column("carrying", Boolean, nullable=False, server_default=false()),  # that one over
)
devices = Table(
    "devices",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Text, nullable=False),
    Column("board_class", Text, ForeignKey("classes.id")),
    Column("labels", Text, nullable=False),
    Column("seen", Float, nullable=False),
    Column("revoked", Boolean, nullable=False),
    Column("lease", Integer),  # while it has one, it counts as down, even after that has expired
    Column("rollout", Integer),
    Column("running", Boolean, nullable=False),
    Column("attention", Text, nullable=False),
    Column("held_back", Text, nullable=False, server_default=""),  # from the champion, and why
    Column("objective", Text),
    Column("signing_key", Text),  # the fingerprint of the one that it trusts, if it has said
    Index("devices_by_class", "board_class"),
    Index("devices_by_rollout", "rollout"),
    Index(
        "devices_for_counts",
        "revoked",
        "board_class",
        "running",
        "lease",
        "seen",
        "attention",
        "held_back",
        "rollout",
    ),
    Index("devices_by_lease", "lease"),
)
credentials = Table(
    "credentials",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("digest", Text, nullable=False),
    Column("role", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("device", Integer, ForeignKey("devices.id")),
    Column("revoked", Boolean, nullable=False),
    Index("credentials_by_digest", "digest", unique=True),
)
# A browser that has signed in to the console.
sessions = Table(
    "sessions",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("digest", Text, nullable=False),
    Column("credential", Integer, ForeignKey("credentials.id"), nullable=False),
    Column("started", Float, nullable=False),
    Index("sessions_by_digest", "digest", unique=True),
)
# The public half of each key that has signed kernels. The last is in use.
signing_keys = Table(
    "signing_keys",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("public_key", Text, nullable=False),
    Column("endorsement", Text, nullable=False),  # by the key before, unless that was lost
)
# A campaign or a rollout. A class has at most one that is active.
operations = Table(
    "operations",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("board_class", Text, ForeignKey("classes.id"), nullable=False),
    Column("status", Text, nullable=False),
    Column("claimed_until", Float, nullable=False),
    Column("record", Text, nullable=False),
    Index("operations_by_class", "board_class", "kind", "id"),
)
tasks = Table(
    "tasks",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("operation", Integer, ForeignKey("operations.id"), nullable=False),
    Column("part", Integer, nullable=False),  # the trial, or the wave
    Column("board_class", Text, ForeignKey("classes.id"), nullable=False),
    Column("kind", Text, nullable=False),
    Column("state", Text, nullable=False),  # open, leased, recalled, expired or ended
    Column("terms", Text, nullable=False),
    Column("device", Integer, ForeignKey("devices.id")),
    Column("expires", Float, nullable=False),
    Column("result", Text),
    Column("outcome", Text),  # the result's
    Column("started", Float),
    Column("ended", Float),
    Index("tasks_by_device", "device", "id"),
    Index("tasks_by_part", "operation", "part", "outcome"),
    Index("tasks_by_state", "state", "board_class"),
    Index("tasks_by_operation", "operation", "device"),
)
toolchains = Table(
    "toolchains",
    metadata,
    Column("target", Text, primary_key=True),
    Column("record", Text, nullable=False),
    Column("seen", Float, nullable=False),
)
jobs = Table(
    "jobs",
    metadata,
    Column("key", Text, primary_key=True),
    Column("target", Text, nullable=False),
    Column("builds", Boolean, nullable=False),
    Column("turn", Float, nullable=False),
    Column("state", Text, nullable=False),
    Column("asker", Integer),  # a board
    Column("worker", Integer),  # a builder's credential
    Column("expires", Float, nullable=False),  # its claim; once done, about when it was last wanted
    Column("attempts", Integer, nullable=False),
    Column("objects", Integer, nullable=False),
    Column("question", Text, nullable=False),
    Column("answer", Text, nullable=False),
    Column("signature", Text, nullable=False),
    Index("jobs_by_state", "state", "target"),
)
audit = Table(
    "audit",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("time", Float, nullable=False),
    Column("who", Text, nullable=False),
    Column("what", Text, nullable=False),
    Column("device", Integer),  # if it is about one board
    Index("audit_by_device", "device", "id"),
)
