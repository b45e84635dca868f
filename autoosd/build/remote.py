"""The client for builds on another machine, whether that is a builder or a hub."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from autoosd.build import bundle
from autoosd.build.builder import Modules, Progress, Toolchain
from autoosd.build.flags import Flags
from autoosd.build.jobs import Job, Question, RemoteResolver
from autoosd.build.kconfig.config import Config
from autoosd.build.training_profile import Profiles
from autoosd.errors import AutoosdError, KernelError
from autoosd.host import files
from autoosd.host.connection import Connection, Refused, Unreachable

DIGEST_HEADER = "X-Autoosd-Sha256"


@dataclass(frozen=True)
class Download:
    """The route to a built kernel. Without a signed `sha256`, the response's digest is used."""

    route: str
    sha256: str | None = None


class Routes(Protocol):
    """One server's routes to its queue of jobs."""

    @property
    def connection(self) -> Connection:
        """The connection to that server."""

    @property
    def builds_ahead(self) -> bool:
        """Whether a board should ask for a kernel before it needs it."""

    @property
    def longest_queue_seconds(self) -> float:
        """How long a job may stay queued before the board gives up on it."""

    @property
    def takes_profiles(self) -> bool:
        """Whether it can be sent a training profile."""

    def send_profile(self, packed: bytes) -> None:
        """Give it a training profile, which a config may then name."""

    def toolchain(self, target: str) -> Toolchain:
        """Return what it builds this target with."""

    def submit(self, question: Question) -> Job:
        """Have a question answered. Asking twice does the work once."""

    def poll(self, job: Job) -> Job:
        """Return a job as it stands now."""

    def download(self, question: Question, job: Job) -> Download:
        """Say where the kernel of a finished build is."""


@dataclass
class RemoteBuilder(RemoteResolver):
    """A Builder that waits for a server's jobs, and fetches their kernels."""

    routes: Routes
    target: str
    cache_dir: Path

    def toolchain(self) -> Toolchain:
        return self.routes.toolchain(self.target)

    @property
    def takes_profiles(self) -> bool:
        return self.routes.takes_profiles

    def answer(self, question: Question) -> str:
        return self._finished(question, lambda objects: None).answer

    def submit(self, config: Config, modules: Modules = None) -> None:
        if self.routes.builds_ahead and not Flags.of(config).pgo:  # a profile comes first
            self._submit(self.question("build", config, modules))

    def build(self, config: Config, progress: Progress, modules: Modules = None) -> Path:
        if digest := Flags.of(config).profile:
            packed = Profiles(self.cache_dir).read(digest)
            self.routes.connection.retrying(lambda: self.routes.send_profile(packed))
        question = self.question("build", config, modules)
        download = self.routes.download(question, self._finished(question, progress))
        folder = self.cache_dir / "downloads"
        # Only a file that is known by its digest is worth keeping, to be resumed.
        path = folder / (download.sha256 or "bundle.tar")
        folder.mkdir(parents=True, exist_ok=True)
        for other in folder.iterdir():
            if other.name != download.sha256:
                other.unlink()
        path.touch()
        if files.sha256(path) != download.sha256:
            self.routes.connection.retrying(lambda: self._fetch_rest(download, path))
        return path

    def _submit(self, question: Question) -> Job:
        return self.routes.connection.retrying(lambda: self.routes.submit(question))

    def _poll(self, question: Question, job: Job) -> Job:
        try:
            return self.routes.connection.retrying(lambda: self.routes.poll(job))
        except Refused as error:
            if error.status != 404:
                raise
        return self._submit(question)  # a builder that restarts forgets its queue

    def _finished(self, question: Question, progress: Progress) -> Job:
        job, waited = self._submit(question), 0.0
        while job.state in ("queued", "working"):
            if job.state == "queued" and waited > self.routes.longest_queue_seconds:
                raise AutoosdError("no builder has taken the job", "run `autoosctl fleet build`")
            progress(job.objects)
            pause = min(1 + waited / 10, 15)
            self.routes.connection.sleep(pause)
            waited += pause
            job = self._poll(question, job)
        if job.state != "done":
            kind = KernelError if job.state == "failed" else AutoosdError
            raise kind(job.answer, job.remedy())
        return job

    def _fetch_rest(self, download: Download, path: Path) -> None:
        """Download what the file lacks, and check the digest of the whole."""
        connection = self.routes.connection
        with (
            path.open("ab") as file,
            connection.stream("GET", download.route, Range=f"bytes={file.tell()}-") as response,
        ):
            if response.status_code != 206:
                file.truncate(0)
                file.seek(0)
            for block in response.iter_bytes():
                file.write(block)
                if file.tell() > bundle.SIZE_LIMIT:
                    raise KernelError("the built kernel is larger than 4 GiB", "check the builder")
        if files.sha256(path) != (download.sha256 or response.headers.get(DIGEST_HEADER)):
            path.unlink()
            # A builder hashes the file as it sends it, so the damage was done on the way.
            kind = AutoosdError if download.sha256 else Unreachable
            hint = f"check the {connection.server}'s disk, and the network"
            raise kind("the kernel is not the one that was built", hint)
