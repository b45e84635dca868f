"""Commands that write a campaign's findings: report and export."""

from argparse import Namespace

from autoosd.build import packages
from autoosd.build.native import NativeBuilder
from autoosd.cli.machine import settings_for_user
from autoosd.cli.output import Reply
from autoosd.cli.progress import count_objects, progress
from autoosd.cli.state import open_store, settings_or_defaults
from autoosd.deploy import export as exports
from autoosd.deploy.tuning import Tuning
from autoosd.doctor.build import check_match, choose_builder
from autoosd.errors import AutoosdError
from autoosd.host import files
from autoosd.report import results
from autoosd.report.findings import Findings
from autoosd.settings import FleetSettings

_UNGUARDED = """\
The bootloader starts a packaged kernel, without autoosd's watchdog or health check: nothing returns
the machine to another kernel if it hangs. Boot it first with the console at hand. It may become the
bootloader's default, gets none of the distribution's fixes, and is not signed for Secure Boot."""


def _findings(arguments: Namespace) -> Findings:
    with open_store(arguments) as store:
        return Findings.of(store, settings_or_defaults(arguments), arguments.campaign)


def report(arguments: Namespace) -> Reply:
    """Write a campaign's findings as one HTML file."""
    findings = _findings(arguments)
    try:
        from autoosd.report import page
    except ModuleNotFoundError:
        raise AutoosdError("the report needs Jinja2", "install python3-jinja2") from None
    files.write_text(arguments.out, page.render(findings))
    return Reply({"file": str(arguments.out), "campaign": findings.campaign.id}, str(arguments.out))


def _render(findings: Findings, format: str) -> str:
    if format in results.FORMATS:
        return results.FORMATS[format][1](findings)
    if not findings.champion:
        return ""
    return exports.render(Tuning.of(findings.campaign, findings.champion), format)


@progress("building the kernel")
def _export_packages(arguments: Namespace, findings: Findings) -> Reply:
    """Build the champion's kernel as packages, which need no autoosd where they are installed."""
    best, settings = findings.champion, settings_for_user(arguments)
    if not (best and best.experiment.config):
        raise AutoosdError(
            "the champion runs the stock kernel" if best else "there is no champion",
            "only a built kernel makes a package; `autoosctl export` writes all else",
        )
    with open_store(arguments) as store:
        config = store.config(best.experiment.config)
        campaign, latest = store.campaign(best.experiment.campaign), store.campaign()
    if latest and latest.status == "active":
        raise AutoosdError("a build would disturb the campaign", "wait for its end, or pause it")
    assert campaign
    # The kernel's targets need its objects, which a builder does not send.
    here = settings.but(builder=None, fleet=FleetSettings())
    builder = choose_builder(here, campaign.setup.stock.release)
    assert isinstance(builder, NativeBuilder)
    check_match(builder.toolchain(), settings)
    written = list(
        map(str, builder.package(config, arguments.format, count_objects, arguments.out))
    )
    notes = [_UNGUARDED]
    if "btf" in best.lacks:
        notes.append("It has no BTF, since `autoosctl promote` has not completed this champion.")
    if others := [change.setting for change in best.changes if not change.is_built_in]:
        notes.append(f"Add these with `autoosctl export --format tuned`: {' '.join(others)}")
    return Reply({"files": written, "notes": notes}, "\n".join([*written, "", *notes]))


def export(arguments: Namespace) -> Reply:
    """Write the champion and the raw results as files, or print one of them."""
    names = exports.FILES | {format: name for format, (name, _) in results.FORMATS.items()}
    findings = _findings(arguments)
    if arguments.format in packages.FORMATS:
        return _export_packages(arguments, findings)
    if arguments.format:
        text = _render(findings, arguments.format)
        return Reply({"format": arguments.format, "text": text}, text.removesuffix("\n"))
    written = []
    for format, name in names.items():
        path, text = arguments.out / name, _render(findings, format)
        # An earlier export's file must not pass for part of this champion.
        if text or path.exists():
            files.write_text(path, text)
            if text.startswith("#!"):
                path.chmod(0o755)
            written.append(str(path))
    note = [] if findings.champion else ["There is no champion, so there are only results."]
    return Reply({"files": written}, "\n".join([*written, *note]))
