"""Commands that work on a kernel source: propose, and builder serve."""

import logging
import re
import signal
import ssl
from argparse import Namespace
from contextlib import suppress

from autoosd.build import wire
from autoosd.build.native import NativeBuilder
from autoosd.build.server import BuildServer
from autoosd.cli.machine import settings_for_user
from autoosd.cli.output import Reply, table
from autoosd.errors import AutoosdError, InputError
from autoosd.host import cmdline, files, kernel
from autoosd.host.arch import arch_named, this_arch
from autoosd.kconfig import config as configs
from autoosd.search import proposal as search


def propose(arguments: Namespace) -> Reply:
    settings = settings_for_user(arguments)
    config = configs.read(arguments.config)
    own_arch = configs.arch_of(config)
    arch = arch_named(arguments.arch) if arguments.arch else own_arch or this_arch()
    if own_arch not in (None, arch):
        raise InputError(f"{arguments.config} is not for {arguments.arch}", "leave --arch out")
    # A cache holds one source, and the daemon may be building from another.
    builder = NativeBuilder(arguments.source, arch, settings.build.cache_dir / "propose")
    advisor = search.choose_advisor(settings.llm)
    if arguments.this_machine:
        base = builder.cut(config, {*kernel.loaded_modules(), *settings.build.modules})
        parameters = cmdline.parameters(kernel.command_line())
    else:
        base, parameters = builder.resolve(config), {}
    proposal = search.propose(
        advisor,
        base,
        builder,
        objective=arguments.objective or settings.campaign.objective,
        seed=settings.campaign.seed if arguments.seed is None else arguments.seed,
        pins=settings.build.keep,
        stock_parameters=parameters,
    )
    if arguments.out:
        files.write_text(arguments.out, configs.render(proposal.config))
    changes = [*proposal.parameters, *proposal.symbols]
    resolved, usage = configs.difference(base, proposal.config), advisor.usage
    rows = [[c.knob, c.old or "-", c.new or "(set)", c.reason] for c in changes]
    lines = [
        table([["KNOB", "OLD", "NEW", "REASON"], *rows]) if rows else "Nothing to propose.",
        *(f"refused {refusal.change.setting}: {refusal.why}" for refusal in proposal.refused),
        f"\n{len(resolved)} symbols differ after olddefconfig. Nothing has been measured.",
        f"Advisor: {advisor.name}"
        + (f" ({usage.calls} calls, {usage.prompt_tokens} prompt tokens)" if usage.calls else ""),
    ]
    data = {
        "advisor": advisor.name,
        "changes": [change.dump() for change in changes],
        "resolved": [change.dump() for change in resolved],
        "refused": [refusal.dump() for refusal in proposal.refused],
        "usage": usage.dump(),
    }
    return Reply(data, "\n".join(lines))


def _tls(arguments: Namespace) -> ssl.SSLContext | None:
    if not arguments.tls_cert:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(arguments.tls_cert, arguments.tls_key)
    except OSError as error:
        raise InputError(
            f"the certificate cannot be used: {error}", "give --tls-cert and --tls-key as PEM files"
        ) from None
    return context


def serve(arguments: Namespace) -> None:
    build = settings_for_user(arguments).build
    address = re.fullmatch(r"\[?(.+?)\]?:([0-9]{1,5})", arguments.listen)
    if not address or int(address[2]) > 65535:
        raise InputError(f"cannot listen on {arguments.listen!r}", "write it as HOST:PORT")
    if not (source := arguments.source or build.source):
        raise InputError("the builder has no kernel source", "give --source, or set build.source")
    token = files.read_secret(arguments.token_file, wire.CREDENTIAL, wire.TOKEN_VARIABLE)
    builder = NativeBuilder(source, this_arch(), arguments.cache_dir or build.cache_dir, build.jobs)
    tls = _tls(arguments)
    try:
        server = BuildServer((address[1], int(address[2])), builder, token or "", tls)
    except OSError as error:
        raise AutoosdError(
            f"cannot listen on {arguments.listen}: {error.strerror}", "choose another --listen"
        ) from None
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with server, suppress(KeyboardInterrupt):
        toolchain = builder.toolchain()
        host = arguments.listen.rpartition(":")[0]
        url = f"{'https' if tls else 'http'}://{host}:{server.server_port}"
        text = f"Building Linux {toolchain.version} for {toolchain.arch} at {url}"
        Reply({"url": url, **toolchain.dump()}, text).show(arguments.json)
        server.serve_forever()
