"""A hub's routes to its builders, for the one client of remote builds."""

import re
from dataclasses import dataclass
from urllib.parse import quote

from autoosd.build.builder import Toolchain
from autoosd.build.jobs import Job, Question
from autoosd.build.remote import Download
from autoosd.errors import AutoosdError
from autoosd.fleet.protocol import signing
from autoosd.host.connection import Connection


@dataclass(frozen=True)
class HubRoutes:
    """The routes of a hub, which answers a question once for its fleet and signs each kernel."""

    connection: Connection
    public_key: str
    builds_ahead = False  # the hub has asked for the kernel before it gave the lease
    longest_queue_seconds = 4 * 3600  # the hub answers even if it has no builder
    takes_profiles = False

    def send_profile(self, packed: bytes) -> None:
        raise AutoosdError("a hub takes no training profile", "set [builder] or build.source")

    def toolchain(self, target: str) -> Toolchain:
        return self.connection.ask(Toolchain, "GET", f"/toolchains/{quote(target)}")

    def submit(self, question: Question) -> Job:
        return self.connection.ask(Job, "POST", "/jobs", question)

    def poll(self, job: Job) -> Job:
        return self.connection.ask(Job, "GET", f"/jobs/{quote(job.key, safe='')}")

    def download(self, question: Question, job: Job) -> Download:
        key = signing.job_key(question)
        is_signed = signing.is_signed(self.public_key, key, job.answer, job.signature)
        # Not a KernelError, which would be held against the changes.
        if not (is_signed and re.fullmatch("[0-9a-f]{64}", job.answer)):
            raise AutoosdError("the kernel's signature is not the hub's", "check the hub")
        return Download(f"/kernels/{job.answer}", job.answer)
