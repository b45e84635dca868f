"""The commands that work on kernel sources, configs and builds."""

from pathlib import Path
from typing import Any

from autoosd.cli.parser.arguments import command, family


def add_commands(group: Any) -> None:
    """Add these commands to autoosctl's."""
    propose = command(
        group, "propose", "kernels.propose", "suggest changes to a config; boots nothing"
    )
    review = command(group, "review", "kernels.review", "say what a config changes and risks")
    for parser in (propose, review):
        parser.add_argument("--source", type=Path, required=True, help="a kernel tree or tarball")
        parser.add_argument(
            "--config", type=Path, required=True, metavar="FILE", help="a kernel config"
        )
        parser.add_argument("--arch", metavar="A", help="default: the config's, else this one")
        parser.add_argument(
            "--this-machine", action="store_true", help="keep what this machine is using"
        )
    review.add_argument(
        "--base", type=Path, required=True, metavar="FILE", help="the config to compare with"
    )
    propose.add_argument("--objective", metavar="TEXT", help="default: campaign.objective")
    propose.add_argument("--seed", type=int, metavar="N", help="default: campaign.seed")
    propose.add_argument("--out", type=Path, metavar="FILE", help="write the resolved config")
    propose.add_argument("--dry-run", action="store_true", help="print the requests; send nothing")

    builder = family(group, "builder", "build kernels for other machines")
    serve = command(builder, "serve", "builder.serve", "serve builds over HTTP")
    serve.add_argument(
        "--listen", default="127.0.0.1:8610", metavar="HOST:PORT", help="default: 127.0.0.1:8610"
    )
    serve.add_argument("--source", type=Path, help="default: build.source")
    serve.add_argument("--arch", metavar="A", help="the boards'; default: this machine's")
    serve.add_argument("--cache-dir", type=Path, metavar="DIR", help="default: build.cache_dir")
    serve.add_argument("--token-file", type=Path, metavar="FILE", help="what boards must present")
    serve.add_argument("--tls-cert", type=Path, metavar="FILE", help="needed off loopback")
    serve.add_argument("--tls-key", type=Path, metavar="FILE", help="the certificate's key")

    source = command(group, "source", "sources.source", "find the running kernel's source")
    source.add_argument("--fetch", action="store_true", help="download it from the distribution")
    first = command(
        group, "bootstrap", "sources.bootstrap", "build a vendor's kernel with kexec and a watchdog"
    )
    first.add_argument("--source", type=Path, help="a tree or tarball; default: build.source")
    first.add_argument("--config", type=Path, metavar="FILE", help="default: the running kernel's")
    first.add_argument("--arch", metavar="A", help="default: the config's, else this one")
    first.add_argument(
        "--watchdog", action="append", metavar="SYMBOL", help="default: by the device tree"
    )
    first.add_argument("--fragment", type=Path, metavar="FILE", help="more Kconfig lines")
    first.add_argument("--modules", type=Path, metavar="FILE", help="only those in lsmod's output")
    first.add_argument(
        "--out", type=Path, default="autoosd-kernel", metavar="DIR", help="default: autoosd-kernel"
    )
    first.add_argument("--dry-run", action="store_true", help="show the changes; build nothing")
