"""Records episodes in a lab guest, and scores the predictors on them.

The episodes are model-written, and were written after the code that they measure. Each file's name
says who runs it: ada may use sudo, and bo may not. The recordings are kept under the lab's folder,
and a second run goes on where the first has stopped.

    sudo .venv/bin/python -m benchmarks.world [--episodes basic] [--settings FILE | --relay FOLDER]
"""

import argparse
import base64
import shutil
from pathlib import Path

from autoosd.cli.main import main as autoosctl
from autoosd.host import files
from autoosd.lab.disk import install_packages
from autoosd.lab.lab import Lab, check_host
from autoosd.lab.plan import Plan
from autoosd.lab.rig import Unexpected
from autoosd.settings import CACHE_DIR
from benchmarks import world_relay
from benchmarks.running import exit_with, say

EPISODES = Path(__file__).with_name("episodes")
PLAN = Plan(cmdline="mitigations=off norandmaps init_on_alloc=0")  # these speed an emulator up
# Debian 12 was released with bubblewrap 0.8, which cannot mount an overlay itself.
SET_UP = r"""
apt-get -qq install --no-install-recommends bubblewrap/bookworm strace shfmt sudo curl iproute2 \
    procps cron rsync zip unzip xz-utils bzip2 patch libpam-systemd dbus-user-session adduser $MORE
mkdir -p /var/local/repository && cd /var/local/repository
apt-get -qq install --no-install-recommends --download-only -o Dir::Cache::archives=$PWD \
    hello tree jq nano logrotate ncdu rsyslog nginx-light
for package in *.deb; do
    dpkg-deb --field $package
    printf 'Filename: ./%s\nSize: %s\n' $package $(stat -c %s $package)
    printf 'SHA256: %.64s\n\n' "$(sha256sum $package)"
done >Packages
rm -rf /etc/apt/sources.list.d/* /var/lib/apt/lists/*
echo 'deb [trusted=yes] file:/var/local/repository ./' >/etc/apt/sources.list
apt-get -qq update
rm /etc/ssl/certs/*  # each would be in every snapshot
groupadd web
for user in ada bo; do useradd --create-home --shell /bin/bash --groups web $user; done
echo 'ada ALL=(ALL:ALL) NOPASSWD: ALL' >/etc/sudoers.d/ada
echo "127.0.1.1 $(cat /etc/hostname)" >>/etc/hosts
mkdir -p /srv/shared && cd /srv/shared
echo welcome >motd
install -m 600 motd secret
install -d -m 1777 drop && touch drop/from-root
install -d -m 2775 -g web team
"""
RECORD = """
install -d -o $2 -g $2 /srv/work && cd /srv/work
autoosctl world shadow --script /root/episodes/$1 --user $2 --author model-written --hashes $3 \
    --out /root/steps >&2
gzip </root/steps | base64
"""
WATCHED = {
    "everyday": ("/etc", "/srv", "/home", "/opt", "/usr/local", "/var/backups", "/var/spool"),
    "basic": ("/srv", "/etc/systemd/system"),
}


def equip(tree, more=""):
    install_packages(tree, SET_UP.replace("$MORE", more))
    shutil.copytree(EPISODES, tree / "root/episodes")


def record(lab, script, path):
    """Run one episode in a fresh boot, whose writes to the disk are thrown away."""
    kind, (number, user, *_) = script.parent.name, script.name.split("-")
    options = [f"--watch={folder}" for folder in WATCHED[kind]]
    options += ["--predictor=combined", "--time-limit=300"] * (kind == "everyday")
    # Starting bpftrace takes an emulated guest minutes, so only one episode is traced.
    options += ["--no-trace"] * ((kind, number) != ("basic", "01"))
    with lab.powered(PLAN, say, counted=False, throwaway=path.parent) as guest:
        guest.run("systemctl", "is-system-running", "--wait")
        words = (f"{kind}/{script.name}", user, " ".join(options))
        done = guest.run("sh", "-ec", RECORD, "sh", *words, patience=7200)
        if done.status:
            raise Unexpected(f"{script.name}: {done.errors}", guest.hint)
    say(f"{script.name}: {done.errors.strip()}")
    with files.replacing(path) as scratch:
        scratch.write_bytes(base64.b64decode(done.output))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--dir", type=Path, default=CACHE_DIR / "lab", help="the lab's files")
    parser.add_argument("--episodes", choices=WATCHED, default="everyday")
    parser.add_argument("--only", default="*", metavar="GLOB", help="of the episodes' names")
    parser.add_argument("--settings", type=Path, help="score the model in its [llm] table")
    parser.add_argument("--relay", type=Path, help="score a model that answers through files there")
    arguments = parser.parse_args()
    kind = arguments.episodes
    scripts, folder = sorted((EPISODES / kind).glob(arguments.only)), arguments.dir / "runs" / kind
    recordings = {folder / f"{script.stem}.jsonl.gz": script for script in scripts}
    lab = Lab(arguments.dir, f"world-{kind}")
    if missing := [path for path in recordings if not path.exists()]:
        check_host()
        if not folder.exists():
            lab.prepare(PLAN, say, lambda tree: equip(tree, "bpftrace" * (kind == "basic")))
            folder.mkdir()
        for path in missing:
            record(lab, recordings[path], path)
    command = ["world", "score", f"--state-dir={folder}", *map(str, recordings)]
    if arguments.relay:
        with world_relay.answered(arguments.relay, recordings, folder) as settings:
            return autoosctl(
                [*command, "--predictor=llm", f"--settings={settings}", "--no-roll-outs"]
            )
    names = [*["combined"] * (kind == "everyday"), "rules", "nothing"]
    if arguments.settings:
        names, command = [*names, "llm"], [*command, f"--settings={arguments.settings}"]
    return autoosctl(
        [*command, *(f"--predictor={name}" for name in names), f"--plot={folder}/scores.svg"]
    )


if __name__ == "__main__":
    exit_with(main)
