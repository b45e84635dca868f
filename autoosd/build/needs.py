"""The modules that a built kernel should have on this machine."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

from autoosd.build import headers
from autoosd.build.jobs import MODULE_NAME
from autoosd.host import dkms, files, kernel, process
from autoosd.host.data import packaged_toml
from autoosd.host.kernel import module_name

# Files whose lines each begin with a module's name.
_LISTS = (
    "etc/modules",
    "etc/modules-load.d/*.conf",
    "usr/lib/modules-load.d/*.conf",
    "etc/initramfs-tools/modules",
    "usr/share/initramfs-tools/modules.d/*",
)
_DRACUT_FILES = (
    "etc/dracut.conf",
    "etc/dracut.conf.d/*.conf",
    "usr/lib/dracut/dracut.conf.d/*.conf",
)
_DRACUT_SETTING = re.compile(
    r"""^\s*(?:add_drivers|force_drivers|drivers|filesystems)\+?=["']?([^"'\n#]*)""", re.MULTILINE
)
_PARAMETER = re.compile(r"(?:^|\s)(?:(?:rd\.)?modules[-_]load|rd\.driver\.(?:pre|post))=(\S+)")


def _texts(root: Path, *patterns: str) -> Iterator[str]:
    for pattern in patterns:
        for path in root.glob(pattern):
            yield files.read_attribute(path) or ""


def configured(root: Path) -> set[str]:
    """Return the names and aliases that the initramfs, the boot and fstab are set up to load."""
    names: set[str] = set()
    for text in _texts(root, *_LISTS):
        names.update(re.findall(r"^[ \t]*([^\s#;]+)", text, re.MULTILINE))
    for text in _texts(root, *_DRACUT_FILES):
        names.update(" ".join(_DRACUT_SETTING.findall(text)).split())
    for text in _texts(root, "proc/cmdline"):
        names.update(",".join(_PARAMETER.findall(text)).split(","))
    for text in _texts(root, "etc/fstab"):
        types = re.findall(r"^[ \t]*[^\s#]\S*[ \t]+\S+[ \t]+(\w+)", text, re.MULTILINE)
        names.update(f"fs-{name}" for name in types)
    return set(filter(MODULE_NAME.fullmatch, names))


def wanted(
    in_use: Collection[str], root: Path = Path("/"), release: str | None = None
) -> list[str]:
    """Return `in_use` and what the machine may load besides, with their dependencies on stock."""
    release = release or kernel.release()
    if (root / dkms.TREE).is_dir():
        # A DKMS module links against the modules that it needs, whether or not it is loaded.
        in_use = {*in_use, *dkms.modules(release, root), headers.REQUEST}
    names = {*in_use, *configured(root), *packaged_toml("build/needs.toml")["on_demand"]}
    found = {name.replace("-", "_") for name in in_use}
    if process.which("modprobe"):
        place = [f"--dirname={root}", f"--set-version={release}"]
        # This only prints, and goes on after a name that it does not know. An `install` line in
        # modprobe.d hides its module, and the flag that ignores those ignores softdeps too.
        for flags in ([], ["--ignore-install"]):
            query = ["modprobe", *place, "--show-depends", *flags, "--all", "--", *sorted(names)]
            paths = re.findall(r"^insmod (\S+)", process.run(query, check=False), re.MULTILINE)
            found.update(map(module_name, paths))
    return sorted(found)
