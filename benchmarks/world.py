"""Records the episodes in a lab guest, and scores the predictors on them.

The episodes are model-written, and were written after the rules. Each file's name says who runs it.
The recording is kept under the lab's folder. With --settings, the model there is scored too.

    sudo .venv/bin/python -m benchmarks.world [--settings FILE]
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
from benchmarks.running import exit_with, say

EPISODES = Path(__file__).with_name("episodes")
SET_UP = """
apt-get -qq install --no-install-recommends bpftrace curl iproute2 procps shfmt
groupadd web
for user in ada bo; do useradd --create-home --groups web $user; done
mkdir -p /srv/shared && cd /srv/shared
echo welcome >motd
install -m 600 motd secret
install -d -m 1777 drop && touch drop/from-root
install -d -m 2775 -g web team
"""
# The first is traced. Starting bpftrace takes an emulated guest minutes.
RECORD = """
rm -rf /srv/work /root/steps
install -d -o $2 -g $2 /srv/work && cd /srv/work
autoosctl world shadow --script /root/episodes/$1 --user $2 --author model-written --hashes $3 \
    --watch /srv --watch /etc/systemd/system --out /root/steps >&2
gzip </root/steps | base64
"""


def equip(tree):
    install_packages(tree, SET_UP)
    shutil.copytree(EPISODES, tree / "root/episodes")


def record(lab, scripts, recordings):
    plan = Plan()
    lab.prepare(plan, say, equip)
    with lab.powered(plan, say) as guest:
        guest.run("systemctl", "is-system-running", "--wait")
        for script, path in zip(scripts, recordings, strict=True):
            if path.exists():
                continue
            user, trace = script.name.split("-")[1], "--no-trace" * (script != scripts[0])
            done = guest.run("sh", "-ec", RECORD, "sh", script.name, user, trace, patience=7200)
            if done.status:
                raise Unexpected(f"{script.name}: {done.errors}", guest.hint)
            say(f"{script.name}: {done.errors.strip()}")
            with files.replacing(path) as scratch:
                scratch.write_bytes(base64.b64decode(done.output))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--dir", type=Path, default=CACHE_DIR / "lab", help="the lab's files")
    parser.add_argument("--settings", type=Path, help="with an [llm] table")
    arguments = parser.parse_args()
    scripts, folder = sorted(EPISODES.iterdir()), arguments.dir / "runs/episodes"
    recordings = [folder / f"{script.stem}.jsonl.gz" for script in scripts]
    if not all(path.exists() for path in recordings):
        check_host()
        record(Lab(arguments.dir, "world"), scripts, recordings)
    words = ["--predictor=rules", "--predictor=nothing", f"--plot={folder}/scores.svg"]
    if arguments.settings:
        words += ["--predictor=llm", f"--settings={arguments.settings}", f"--state-dir={folder}"]
    return autoosctl(["world", "score", *words, *map(str, recordings)])


if __name__ == "__main__":
    exit_with(main)
