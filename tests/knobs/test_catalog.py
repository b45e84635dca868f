"""What the catalog's entries need, and which of them come first."""

import pytest

from autoosd.agent.catalog_advisor import CatalogAdvisor
from autoosd.build.kconfig.tree import Menu
from autoosd.knobs.catalog import entries
from tests.agent.test_advisors import context_in, option, settings_of
from tests.knobs.test_defences import config_of


@pytest.mark.parametrize(
    ("assignment", "symbols", "can_act", "applies"),
    [
        ("sysctl:kernel.sched_schedstats=0", "SCHEDSTATS=y", True, True),
        ("sysctl:kernel.sched_schedstats=0", "SCHEDSTATS=n", False, False),
        ("sysctl:kernel.task_delayacct=0", "TASKSTATS=y", False, False),
        ("sysfs:block/*/queue/wbt_lat_usec=0", "BLOCK=y", False, False),
        ("sysfs:kernel/mm/ksm/run=0", "SMP=y", False, False),
        ("sysctl:kernel.numa_balancing=0", "NUMA_BALANCING=y", True, True),
        ("cmdline:psi=0", "PSI=y PSI_DEFAULT_DISABLED=y", True, False),
        ("cmdline:pti=off", "X86_64=y", False, False),
        ("cmdline:pti=off", "X86_64=y MITIGATION_PAGE_TABLE_ISOLATION=y", True, True),
        ("cmdline:preempt=none", "PREEMPT_DYNAMIC=n PREEMPT_VOLUNTARY=y", False, False),
    ],
)
def test_an_entry_knows_what_it_needs(assignment, symbols, can_act, applies):
    entry, config = entries()[assignment], config_of(symbols)
    assert (entry.can_act(config), entry.applies_to(config)) == (can_act, applies)


def test_only_what_every_kernel_has_needs_nothing():
    cheap = (entry for entry in entries().values() if not entry.change().is_symbol)
    free_of_needs = {entry.change().name for entry in cheap if not entry.needs}
    assert {name for name in free_of_needs if not name.startswith("vm.")} == {"mitigations"}


def test_a_value_that_is_off_by_default_is_not_offered_unread():
    config = config_of("SCHEDSTATS=y NUMA=y")
    here = context_in(config=config, runtime=None, stages=["sysctl"])
    assert settings_of(CatalogAdvisor().advise(here)) == {"vm.numa_stat=0"}


def test_the_first_round_takes_all_that_shortens_the_hot_paths():
    off = """
    PREEMPT_DYNAMIC SCHEDSTATS SCHED_DEBUG NUMA_BALANCING TASK_XACCT TASK_DELAY_ACCT X86_5LEVEL
    VM_EVENT_COUNTERS X86_DEBUG_FPU X86_CPU_RESCTRL MEM_SOFT_DIRTY
    """
    on = "PREEMPT_NONE NO_HZ_IDLE TICK_CPU_ACCOUNTING HZ_100"
    minor = "PM_DEBUG CPU_FREQ_STAT IP_FIB_TRIE_STATS PROFILING DYNAMIC_DEBUG KSM MMIOTRACE"
    options = [option(name) for name in f"{minor} {off}".split()]
    options += [option(name, "n") for name in on.split()]
    config = config_of("PREEMPT_VOLUNTARY=y SLUB=y HARDLOCKUP_DETECTOR=y")
    here = context_in(Menu(title="", options=options), config, runtime=None)
    advised = settings_of(CatalogAdvisor().advise(here))
    assert advised >= {f"CONFIG_{name}=n" for name in f"{off} {minor}".split()}
    assert advised >= {f"CONFIG_{name}=y" for name in on.split()}
    assert advised >= {"slub_min_objects=32", "kernel.nmi_watchdog=0"}
    assert "preempt=none" in advised  # which needs no build
