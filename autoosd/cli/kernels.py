"""Commands that work on a kernel source: propose and review."""

import textwrap
import time
from argparse import Namespace
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from autoosd.agent.advisor import SearchContext
from autoosd.build.builder import Builder
from autoosd.build.kconfig import architecture, live
from autoosd.build.kconfig import config as configs
from autoosd.build.kconfig import review as reviews
from autoosd.build.kconfig.config import Config
from autoosd.build.kconfig.defences import Defences
from autoosd.build.kconfig.keep import Finding, KeepList
from autoosd.build.native import NativeBuilder
from autoosd.build.sanitize import sanitize
from autoosd.build.source import Source
from autoosd.change import STAGES, Change
from autoosd.cli.exchanges import rehearse
from autoosd.cli.machine import own_folder, settings_for_user
from autoosd.cli.output import Reply, table
from autoosd.cli.progress import progress
from autoosd.errors import InputError, one_line
from autoosd.experiment import Plan
from autoosd.host import files, kernel
from autoosd.host.accounts import Account
from autoosd.host.arch import ARCHES, Arch, arch_named, this_arch
from autoosd.host.journal import show_status
from autoosd.knobs import lessons, space
from autoosd.knobs.catalog import entries
from autoosd.knobs.constraints import Constraints
from autoosd.knobs.kinds import stage_of
from autoosd.machine import features, survey
from autoosd.machine.survey import Survey
from autoosd.search import proposal as search
from autoosd.settings import Settings


def _stated_arch(path: Path, config: Config) -> Arch | None:
    name = architecture.stated(config, files.read_user_text(path, configs.SIZE_LIMIT))
    if name and name not in (arch.kbuild for arch in ARCHES):
        raise InputError(f"{path} is for {name}", "use a config for x86_64, arm64 or riscv64")
    return arch_named(name) if name else None


def _inferred_arch(defconfigs: Mapping[Path, Config], tree: Path, stated: Arch | None) -> Arch:
    """Return the architecture that has the symbols of these configs, which do not name one."""
    symbols = architecture.own_symbols(tree)
    arch = stated
    for path, config in defconfigs.items():
        likeliest = architecture.likeliest(config, symbols)
        if not likeliest or (arch and arch.kbuild in likeliest):
            continue
        names = sorted(likeliest)
        supported = [known for known in ARCHES if [known.kbuild] == names]
        if arch or not supported:
            raise InputError(
                f"{path} names no architecture, and its symbols are those of {' or '.join(names)}",
                "if it is for x86_64, arm64 or riscv64, give --arch",
            )
        arch = supported[0]
    return arch or this_arch()


def arch_of(
    arguments: Namespace, given: Mapping[Path, Config], source: Source | None = None
) -> Arch:
    """Return the architecture of `--arch` or of the configs. If any would do, it is this one."""
    arch = arch_named(arguments.arch) if arguments.arch else None
    defconfigs = {}
    for path, config in given.items():
        own = _stated_arch(path, config)
        if arch and own not in (None, arch):
            raise InputError(f"{path} is not for {arch.triplet}", "check --arch and the files")
        if not own:
            defconfigs[path] = config
        arch = arch or own
    if defconfigs and source and not arguments.arch:
        return _inferred_arch(defconfigs, source.tree, arch)
    return arch or this_arch()


def _builder(
    arguments: Namespace, settings: Settings, given: Mapping[Path, Config]
) -> NativeBuilder:
    # A cache holds one source, and the daemon may be building from another.
    cache_dir = settings.build.cache_dir / "propose"
    arch = arch_of(arguments, given, Source(arguments.source, cache_dir.resolve(), Account()))
    base = next(iter(given.values()))
    return NativeBuilder(arguments.source, arch, cache_dir, settings.build, stock=base)


def _in_use(settings: Settings, builder: Builder, config: Config) -> dict[str, str]:
    named = live.module_symbols(settings.build.modules, builder, config)
    return named | live.needed_symbols(live.drivers_in_use(), builder, config)


def _missed_features(settings: Settings, changes: Sequence[Change]) -> list[Finding]:
    """Return a finding for each change that takes a feature from this machine's software."""
    found = Constraints.find(kernel.command_line(), kernel.release())
    constraints = found.giving_up(settings.champion.give_up)
    return [
        Finding(knob=change.knob, severity="block", message=why)
        for change in changes
        if (why := constraints.missed(features.given_up([change])))
    ]


@progress("reading the configs")
def review(arguments: Namespace) -> Reply:
    """Show what a config changes against a base. A finding that blocks makes it fail."""
    settings = settings_for_user(arguments)
    base, config = configs.read(arguments.base), configs.read(arguments.config)
    builder = _builder(arguments, settings, {arguments.base: base, arguments.config: config})
    in_use = _in_use(settings, builder, builder.resolve(base)) if arguments.this_machine else None
    result = reviews.review(base, config, builder, settings.build.keep, in_use)
    version, written_by = builder.toolchain().version, configs.source_version(arguments.base)
    ignored = reviews.ignored_lines(configs.read_lines(arguments.config), builder, version)
    missed = _missed_features(settings, result.changes) if arguments.this_machine else []
    result = replace(result, findings=reviews.gravest_first([*missed, *result.findings, *ignored]))
    as_text = {change.knob: change.setting for change in result.changes}
    grouped = defaultdict(list)
    for finding in result.findings:
        grouped[finding.severity, finding.message].append(as_text.get(finding.knob, finding.knob))
    rows = [[change.knob, change.old, change.new] for change in result.changes]
    sections = [table([["KNOB", "OLD", "NEW"], *rows]) if rows else "Nothing changes."]
    for (severity, message), knobs in grouped.items():
        listed = textwrap.indent(textwrap.fill(one_line(" ".join(knobs), 1 << 20), 96), "    ")
        sections.append(f"{severity}: {one_line(message)}\n{listed}")
    if written_by not in (None, version):
        sections.append(f"The base is for Linux {written_by}, and both were resolved by {version}.")
    data = {
        "source": version,
        "changes": [change.dump() for change in result.changes],
        "findings": [finding.dump() for finding in result.findings],
    }
    return Reply(data, "\n\n".join(sections), all(f.severity != "block" for f in result.findings))


def _from_files(settings: Settings, config: Config, builder: Builder) -> SearchContext:
    """Return a first search for an unknown machine, which may run systemd and containers."""
    context = search.new_context(settings, builder.resolve(config), builder, {})
    keep = KeepList(context.tree, context.config, settings.build.keep)
    # psi=0 takes away what CONFIG_PSI=n does.
    kept = {
        entry.set
        for entry in entries().values()
        if (symbol := entry.as_symbol(context.config)) and keep.objection(symbol)
    }
    in_use = dict.fromkeys(
        features.given_up(map(Change.parse, kept)), "an unknown machine may use that"
    )
    constraints = Constraints.of(in_use, {}, ()).giving_up(settings.champion.give_up)
    rules = replace(context.rules, keep=keep, constraints=constraints)
    context = replace(context, rules=rules, passed_over=kept)
    if not settings.llm:
        return context
    toolchain = builder.toolchain()
    known = f"Linux {toolchain.version} on {toolchain.arch}; nothing else is known of the machine"
    return replace(context, survey=Survey(hardware=[known]))


def _for_this_machine(
    settings: Settings, config: Config, builder: Builder, state_dir: Path
) -> SearchContext:
    # Unlike a trial's baseline, this keeps BTF: the result is a config to run.
    base = builder.resolve(sanitize(config))
    in_use = _in_use(settings, builder, base)
    known = lessons.load(state_dir).for_kernel(kernel.release())
    constraints = Constraints.find(kernel.command_line(), kernel.release())
    values, domains = space.read()
    return replace(
        search.new_context(settings, base, builder, in_use, known, (), None, constraints, domains),
        runtime=values,
        survey=survey.take(lambda: time.sleep(3)) if settings.llm else Survey(),
    )


def _context(
    arguments: Namespace, settings: Settings, config: Config, builder: Builder
) -> SearchContext:
    if arguments.this_machine:
        context = _for_this_machine(settings, config, builder, arguments.state_dir)
    else:
        context = _from_files(settings, config, builder)
    seed = context.seed if arguments.seed is None else arguments.seed
    return replace(context, objective=arguments.objective or context.objective, seed=seed)


def _experiment(number: int, plan: Plan) -> str:
    """Describe one of the experiments in which a campaign would try the changes."""
    lines = [plan.hypothesis, " ".join(change.setting for change in plan.changes)]
    lines += [f"sweep {sweep.knob} over {', '.join(sweep.values)}" for sweep in plan.sweeps]
    if expected := plan.expected:
        lines.append(f"expects {expected.percent:+g}% in {expected.metric or 'the score'}")
    text = "\n".join(textwrap.fill(line, 96, break_on_hyphens=False) for line in lines if line)
    return f"\nExperiment {number}:\n{textwrap.indent(text, '    ')}"


@progress("reading the config")
def propose(arguments: Namespace) -> Reply:
    """Show the changes that the advisor would try on a config, without measuring them."""
    settings, config = settings_for_user(arguments), configs.read(arguments.config)
    builder = _builder(arguments, settings, {arguments.config: config})
    new_context = partial(_context, arguments, settings, config, builder)
    if arguments.dry_run:
        return rehearse(settings, lambda model: model.advise(new_context()))
    context = new_context()
    resumes = bool(settings.llm and settings.llm.cache)
    advisor = search.choose_advisor(settings.llm, own_folder(arguments.state_dir), resumes)
    show_status(f"asking the {advisor.name} what to try")
    proposal = search.propose(advisor, context)
    if arguments.out:
        files.write_text(arguments.out, builder.config_file(proposal.config))
    defences = Defences(config, context.tree.hardening)
    lost = [change.knob for change in defences.lost_in(context.config)]
    changes = sorted(proposal.changes, key=lambda change: STAGES.index(stage_of(change)))
    resolved, usage = configs.difference(context.config, proposal.config), advisor.usage
    rows = [[c.knob, c.old or "-", c.new or "(set)", c.reason] for c in changes]
    spent = ", ".join(f"{n:g} {name.replace('_', ' ')}" for name, n in usage.dump().items() if n)
    warnings = {
        "Lowers defences": proposal.costs.defences,
        "Lowers defences, which this source and toolchain cannot build": lost,
        "Unclassified": proposal.costs.unclassified,
    }
    lines = [
        table([["KNOB", "OLD", "NEW", "REASON"], *rows]) if rows else "Nothing to propose.",
        *(_experiment(number, plan) for number, plan in enumerate(proposal.plans, 1)),
        *(f"refused {refusal.change.setting}: {refusal.why}" for refusal in proposal.refused),
        f"\n{len(resolved)} symbols differ after olddefconfig. Nothing has been measured.",
        *(f"{name}: {' '.join(knobs)}" for name, knobs in warnings.items() if knobs),
        f"Advisor: {advisor.name}" + (f" ({spent})" if spent else ""),
    ]
    data = {
        "advisor": advisor.name,
        "changes": [change.dump() for change in changes],
        "experiments": [plan.dump() for plan in proposal.plans],
        "resolved": [change.dump() for change in resolved],
        "refused": [refusal.dump() for refusal in proposal.refused],
        "defences": list(dict.fromkeys([*proposal.costs.defences, *lost])),
        "unclassified": proposal.costs.unclassified,
        "usage": usage.dump(),
    }
    return Reply(data, "\n".join(lines))
