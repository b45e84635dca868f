"""The package autoos-hub in a guest: its unit, on Debian's own libraries."""

import json
import shutil

import pytest

from autoosd.lab.disk import install_packages
from autoosd.lab.plan import Plan
from autoosd.lab.rig import Watch

INSTALL = "apt-get -qq install --no-install-recommends /root/autoos-hub.deb"
FLEET = "autoosctl fleet {} --token-file /var/lib/autoos-hub/operator-token"
ANSWERING = f"until {FLEET.format('status')} >/dev/null 2>&1; do sleep 3; done"
WITH_TLS = """
openssl req -x509 -newkey ed25519 -nodes -subj /CN=hub -addext subjectAltName=IP:127.0.0.1 \
    -keyout /etc/credstore/hub-key -out /etc/credstore/hub-cert
mkdir -p /etc/autoos-hub
from=/run/credentials/autoos-hub.service
echo "OPTIONS=--listen 0.0.0.0:8620 --tls-cert $from/hub-cert --tls-key $from/hub-key" \
    >/etc/autoos-hub/options
setting 'fleet = { url = "https://127.0.0.1:8620", ca_file = "/etc/credstore/hub-cert" }'
systemctl restart autoos-hub
"""
JOIN = f"""
{FLEET.format("token join")} >/etc/credstore/fleet-token
systemctl start autoosd-fleet
until {FLEET.format("status")} | grep -q Linux; do sleep 3; done
"""
MISTYPED = """
echo 'campaign.trails = 1' >/etc/autoos-hub/autoosd.toml
systemctl restart autoos-hub
until systemctl is-failed --quiet autoos-hub; do sleep 1; done
journalctl --sync; journalctl --unit autoos-hub --output cat --lines 5
rm /etc/autoos-hub/autoosd.toml
"""


@pytest.mark.long
def test_the_hubs_unit_serves_a_board_and_keeps_it_through_a_reinstallation(lab, deb):
    def equip(tree):
        hub = deb.with_name(deb.name.replace("autoosd", "autoos-hub"))
        shutil.copyfile(hub, tree / "root/autoos-hub.deb")
        install_packages(tree, INSTALL)

    plan = Plan(package=str(deb))
    lab.prepare(plan, print, equip)
    with lab.powered(plan, print, counted=False) as guest:
        watch = Watch(guest, lab.run_dir(plan.board) / "watch.log")
        watch.run("systemctl is-system-running --wait")
        watch.run(f"until {FLEET.format('status')} --hub http://127.0.0.1:8620; do sleep 3; done")
        pid = watch.run("systemctl show --value --property=MainPID autoos-hub").strip()
        assert watch.run(f"stat --format=%u /proc/{pid}") != "0\n"
        watch.run(WITH_TLS + ANSWERING + JOIN)
        assert "campaign.trails" in watch.run(MISTYPED)
        watch.run(
            f"apt-get -qy remove autoos-hub; dpkg --install /root/autoos-hub.deb\n{ANSWERING}"
        )
        (board,) = json.loads(watch.run(FLEET.format("boards --json")))["devices"]
        assert (board["state"], bool(board["class"])) == ("stock", True)
