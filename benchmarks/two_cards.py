"""A Debian board on which nginx serves through one virtio card, and wrk asks through another."""

from autoosd.host import files, systemd
from autoosd.lab.disk import install_packages
from autoosd.lab.plan import Plan

SERVER, CLIENT = "enp0s16", "enp0s17"
CARDS = [
    *("-netdev", "hubport,id=server,hubid=0", "-device", "virtio-net-pci,netdev=server,addr=0x10"),
    *("-netdev", "hubport,id=client,hubid=0", "-device", "virtio-net-pci,netdev=client,addr=0x11"),
]
INSTALL = """
apt-get -qq install --no-install-recommends nginx-light wrk iproute2 ethtool linux-perf tuned
systemctl disable nginx tuned
"""
FILES = {
    "etc/systemd/network/0-server.network": f"""
[Match]
Name={SERVER}
[Network]
Address=192.0.2.1/24
LinkLocalAddressing=no
""",
    "etc/systemd/network/1-others.network": """
[Match]
Name=enp0s1[7-9]
[Link]
Unmanaged=yes
""",
    # In a namespace of its own, or the kernel would send the requests over loopback.
    "etc/systemd/system/client.service": f"""
[Unit]
Requires=sys-subsystem-net-devices-{CLIENT}.device
After=sys-subsystem-net-devices-{CLIENT}.device
[Service]
Type=oneshot
ExecStart=ip netns add client
ExecStart=ip link set {CLIENT} netns client up
ExecStart=ip -n client address add 192.0.2.2/24 dev {CLIENT}
[Install]
WantedBy=multi-user.target
""",
    "etc/autoosd/conf.d/workload.toml": r'''
[workload]
user = "root"
timeout_seconds = 15
setup = """
chmod 755 .
head -c 4096 /dev/urandom >index.html
cat >nginx.conf <<END
worker_processes auto;
pid nginx.pid;
events {}
http {
    access_log off;
    sendfile on;
    server { listen 192.0.2.1:18080; root .; }
}
END
nginx -p . -c nginx.conf -e error.log
"""
command = "ip netns exec client wrk -t 1 -c 32 -d 1s --timeout 10s http://192.0.2.1:18080/"
teardown = """
kill $(cat nginx.pid)
while [ -e nginx.pid ]; do sleep 0.02; done
"""
pattern = '^Requests/sec: +([\d.]+)'
better = "higher"
''',
}
PLAN = Plan(qemu=CARDS, set=["campaign.kconfig = false", "bench.quiet_percent = 100"])


def equip(tree):
    install_packages(tree, INSTALL)
    for name, text in FILES.items():
        files.write_text(tree / name, text)
    systemd.systemctl(f"--root={tree}", "enable", "client")
