"""DKMS modules and signatures, with the real dkms, sbsign and openssl on scratch files."""

import shutil
import ssl
import struct
import subprocess
import tarfile

import pytest

from autoosd.build import bundle, headers, needs, secure_boot
from autoosd.build.additions import Additions
from autoosd.build.kernels import Kernels
from autoosd.build.secure_boot import Signer
from autoosd.doctor import run_check
from autoosd.doctor.build import BuildChecks
from autoosd.doctor.kexec import KexecChecks
from autoosd.errors import KernelError
from autoosd.host import dkms, installation, kernel
from autoosd.settings import Settings, SigningSettings
from tests.conftest import quietly, spec, write_tree

RELEASE = "6.1.7-autoosd-0123456789ab"
CONFIG = {"CONFIG_MODULES": "y", "CONFIG_MODULE_SIG": "y", "CONFIG_MODULE_SIG_HASH": '"sha512"'}
SECURE_BOOT = "sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
# Stands in for a kernel's headers.
KBUILD = "all modules:\n\tgcc -c -o $(M)/hello.ko $(M)/hello.c\nclean:\n"
needs_tools = pytest.mark.skipif(
    not (shutil.which("dkms") and shutil.which("sbsign")), reason="it needs dkms and sbsigntool"
)


def run(*argv):
    return subprocess.run(argv, check=True, capture_output=True, text=True).stdout


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folders = [tmp_path_factory.mktemp("key") for _ in range(2)]
    made = [SigningSettings(key=f / "key.pem", certificate=f / "key.der") for f in folders]
    for each in made:
        secure_boot.create_key(each)
    return made


@pytest.fixture
def settings(tmp_path):
    settings = Settings.load({"build": {"cache_dir": tmp_path / "cache"}})
    settings.signing = SigningSettings(key=tmp_path / "none", certificate=tmp_path / "none")
    return settings


@pytest.fixture
def kernels(tmp_path, settings):
    (tmp_path / "lib/modules").mkdir(parents=True)
    return Kernels(tmp_path / "cache", tmp_path / "lib/modules", Additions(settings, tmp_path))


@pytest.fixture
def archive(tmp_path):
    """A bundle whose image is a real PE file."""
    built = tmp_path / "built"
    config = "".join(f"{name}={value}\n" for name, value in CONFIG.items())
    texts = {"config": config, "start.s": ".long 0\n", "tree/Makefile": KBUILD}
    write_tree(built, texts | {"tree/include/a.h": "", "modules/kernel/nic.ko": "nic"})
    run("as", "-o", built / "start.o", built / "start.s")
    run("ld", "-m", "i386pep", "--subsystem=10", "-s", "-o", built / "image", built / "start.o")
    with tarfile.open(built / "modules" / headers.ARCHIVE, "w:gz") as tar:
        tar.add(built / "tree", ".")
    bundle.pack(built / "bundle", RELEASE, built / "config", built / "image", built / "modules")
    return built / "bundle"


def install_with_dkms(root, version="1", code="int hello;", release=None):
    """Lay out what `dkms install` leaves."""
    conf = f"PACKAGE_NAME=hello\nPACKAGE_VERSION={version}\nBUILT_MODULE_NAME=hello\n"
    conf += "DEST_MODULE_LOCATION=/updates\n"
    release, source = release or kernel.release(), root / f"usr/src/hello-{version}"
    write_tree(source, {"dkms.conf": conf, "hello.c": code})
    tree, built = root / "var/lib/dkms/hello", f"{version}/{release}/x86_64"
    write_tree(tree, {f"{built}/module/hello.ko.xz": ""})
    write_tree(root, {f"lib/modules/{release}/updates/dkms/hello.ko.xz": ""})
    for link, target in ((f"{version}/source", source), (f"kernel-{release}-x86_64", built)):
        (tree / link).unlink(missing_ok=True)
        (tree / link).symlink_to(target)


def signed_by(module, settings):
    """Check a module's signature as the kernel parses it, and return what was signed."""
    data = module.read_bytes().removesuffix(b"~Module signature appended~\n")
    kind, length = data[-10], struct.unpack(">I", data[-4:])[0]
    content, signature, pem = (settings.key.with_name(name) for name in ("content", "sig", "pem"))
    content.write_bytes(data[: -12 - length])
    signature.write_bytes(data[-12 - length : -12])
    pem.write_text(ssl.DER_cert_to_PEM_cert(settings.certificate.read_bytes()))
    check = [
        "openssl",
        "cms",
        "-verify",
        "-binary",
        "-inform",
        "DER",
        "-noverify",
        "-out",
        "/dev/null",
    ]
    run(*check, "-in", signature, "-content", content, "-certfile", pem)
    assert kind == 2
    return content.read_bytes()


def test_a_bundle_has_the_headers_and_not_the_kernels_key(builder, tmp_path):
    bundle.unpack(builder.build({"CONFIG_MODULES": "y"}, quietly), tmp_path / "unpacked")
    tree = headers.unpack(tmp_path / "unpacked/modules")
    names = {str(path.relative_to(tree)) for path in tree.rglob("*")}
    assert {"Makefile", ".config", "Module.symvers", "include/config/kernel.release"} <= names
    assert (tmp_path / "cache/objects/certs/signing_key.pem").exists()
    assert not any("certs" in name for name in names)


def test_a_trials_bundle_has_headers_only_for_a_machine_with_dkms(builder, tmp_path):
    def has_headers():
        wanted = needs.wanted(["nic"], tmp_path)
        with tarfile.open(builder.build({"CONFIG_MODULES": "y"}, quietly, wanted)) as tar:
            return f"modules/{headers.ARCHIVE}" in tar.getnames()

    assert not has_headers()
    install_with_dkms(tmp_path)
    assert has_headers()


def test_programs_for_another_machine_are_compiled_again(tmp_path):
    code = '#include <stdio.h>\nint main(void) { puts("Usage"); }\n'
    texts = {"scripts/basic/fixdep": "\x7fELF for arm64", "scripts/basic/fixdep.c": code}
    write_tree(tmp_path / "tree", texts)
    run("tar", "-czf", tmp_path / headers.ARCHIVE, "-C", tmp_path / "tree", "scripts")
    assert run(headers.unpack(tmp_path) / "scripts/basic/fixdep") == "Usage\n"


@needs_tools
def test_a_kernel_gets_stocks_dkms_modules_and_signatures(
    tmp_path, kernels, archive, settings, keys
):
    install_with_dkms(tmp_path)
    settings.signing, modules = keys[0], tmp_path / "lib/modules" / RELEASE
    installed = kernels.install(archive, spec(CONFIG), ["nic", "hello"], with_initrd=False)
    assert signed_by(modules / "kernel/nic.ko", keys[0]) == b"nic"
    assert signed_by(modules / "updates/dkms/hello.ko", keys[0]).startswith(b"\x7fELF")
    assert "hello.ko" in (modules / "modules.dep").read_text()
    assert "OK" in run("sbverify", "--cert", keys[0].key.with_name("pem"), installed.image)
    assert (modules / "build/Makefile").exists()
    secret = keys[0].key.read_bytes()[100:140]
    assert not any(secret in p.read_bytes() for p in tmp_path.rglob("*") if p.is_file())
    assert [p.version for p in dkms.installed(RELEASE, tmp_path)] == []

    # The same bundle finds its image again, although the installed one is signed.
    assert kernels.install(archive, spec(CONFIG), [], False) == installed
    assert kernels.find(spec(CONFIG)) == installed
    assert signed_by(modules / "kernel/nic.ko", keys[0]) == b"nic"

    settings.signing = keys[1]
    assert (kernels.find(spec(CONFIG)), kernels.lacking(installed, kernel.release())) == (None, [])
    write_tree(tmp_path, {SECURE_BOOT: "\0\0\0\0\1"})
    assert "a signature" in kernels.lacking(installed, kernel.release())[0]


@needs_tools
def test_a_kernel_is_out_of_date_once_stock_has_another_version(tmp_path, kernels, archive):
    installed = kernels.install(archive, spec(CONFIG), [], with_initrd=False)
    install_with_dkms(tmp_path, "2")
    assert kernels.lacking(installed, kernel.release()) == ["the DKMS module hello/2"]
    assert kernels.find(spec(CONFIG)) is None
    install_with_dkms(tmp_path, "2", release=RELEASE)  # as apt does under a running champion
    assert kernels.lacking(installed, kernel.release()) == []


@needs_tools
def test_a_module_that_does_not_build_fails_the_kernel_by_name(
    tmp_path, kernels, archive, settings
):
    install_with_dkms(tmp_path, code="#error no such interface")
    with pytest.raises(
        KernelError, match=r"DKMS module hello/1 does not build: .*no such interface"
    ):
        kernels.install(archive, spec(CONFIG), [], with_initrd=False)
    assert "no such interface" in (tmp_path / "cache/dkms.log").read_text()
    assert kernels.find(spec(CONFIG)) is None
    settings.build.forgo = ["hello"]
    assert kernels.install(archive, spec(CONFIG), [], with_initrd=False).release == RELEASE


@needs_tools
def test_doctor_accepts_only_the_modules_that_dkms_can_rebuild(tmp_path, settings):
    install_with_dkms(tmp_path)
    write_tree(tmp_path, {"sys/module/hello/taint": "O"})
    assert "DKMS builds hello/1" in BuildChecks(settings, tmp_path).modules()
    write_tree(tmp_path, {f"lib/modules/{kernel.release()}/extra/other.ko": ""})
    assert installation.added_modules(kernel.release(), tmp_path) == {"other"}
    assert "lack other," in run_check(BuildChecks(settings, tmp_path).modules, "kconfig").detail


@needs_tools
@pytest.mark.parametrize(
    ("lists", "said"),
    [
        ([], "is not enrolled run `mokutil --import"),
        (["efivars/MokNew-605d"], "has yet to be confirmed"),
        (["mok-variables/MokListRT"], ""),
        (["efivars/db-d719"], ""),
        (["efivars/db-d719", "efivars/dbx-d719"], "is revoked"),
    ],
)
def test_doctor_says_whether_the_key_is_enrolled(tmp_path, settings, keys, lists, said):
    settings.signing, settings.stock.config = keys[0], tmp_path / "config"
    write_tree(tmp_path, {SECURE_BOOT: "\0\0\0\0\1", "config": "CONFIG_EFI_STUB=y\n"})
    (folder := tmp_path / "sys/firmware/efi/mok-variables").mkdir()
    (folder / "MokListRT").write_bytes(keys[1].certificate.read_bytes())
    for name in lists:
        (folder.parent / name).write_bytes(b"header" + keys[0].certificate.read_bytes())
    check = run_check(KexecChecks(settings, tmp_path).lockdown, "kconfig")
    assert (check.ok, said in f"{check.detail} {check.remedy}") == (not said, True)


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("none", "To enrol it, run `mokutil --import"),
        ("PEM with CRLF", "To enrol it"),
        ("readable", "other users can read"),
        ("another certificate", "is not that of"),
        ("no certificate", "does not exist"),
        ("text", "must be an X.509 certificate"),
        ("passphrase", "with no passphrase"),
    ],
)
def test_the_command_keeps_a_key_that_is_there_and_checks_it(ctl, tmp_path, keys, fault, said):
    key, certificate = (shutil.copy(p, tmp_path / p.name) for p in vars(keys[0]).values())
    ctl.settings.write_text(f'[signing]\nkey = "{key}"\ncertificate = "{certificate}"\n')
    pem = ssl.DER_cert_to_PEM_cert(certificate.read_bytes()).replace("\n", "\r\n")
    encrypt = ("openssl", "pkey", "-in", keys[0].key, "-aes128", "-passout", "pass:word")
    {
        "none": lambda: None,
        "PEM with CRLF": lambda: certificate.write_text(f"Subject: mine\n{pem}"),
        "readable": lambda: key.chmod(0o644),
        "another certificate": lambda: shutil.copy(keys[1].certificate, certificate),
        "no certificate": certificate.unlink,
        "text": lambda: certificate.write_text("hello"),
        "passphrase": lambda: key.write_text(run(*encrypt)),
    }[fault]()
    before = key.read_bytes()
    _, out, errors = ctl("signing-key")
    assert (said in out + errors, key.read_bytes()) == (True, before)


def test_a_new_key_is_private_and_a_compressed_module_is_signed(keys, tmp_path):
    assert keys[0].key.stat().st_mode & 0o777 == 0o600
    (tmp_path / "nic.ko").write_text("nic")
    run("xz", tmp_path / "nic.ko")
    Signer.of(keys[0]).sign_modules([tmp_path / "nic.ko.xz"], CONFIG)
    assert signed_by(tmp_path / "nic.ko", keys[0]) == b"nic"
