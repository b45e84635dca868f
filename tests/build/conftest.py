"""A source of three C files, with a Makefile that passes flags as Kbuild does."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.conftest import write_tree

FILES = {
    "Makefile": """
KBUILD_CFLAGS := -O2 $(KCFLAGS)
ifneq ($(CURDIR),$(O))
all:
\t@$(MAKE) -C $(O) -f $(CURDIR)/Makefile srctree=$(CURDIR)
else
objects := kernel/hot.o kernel/cold.o init/main.o
program: $(objects)
\t@gcc $(KCFLAGS) $^ -o $@
$(objects): %.o: $(srctree)/%.c
\t@echo '  CC      $@'; mkdir -p $(@D); $(CC) $(KBUILD_CFLAGS) -c $< -o $@
endif
""",
    "kernel/hot.c": "int hot(int n) { return n % 7 ? n / 3 : n * n; }\n",
    "kernel/cold.c": "int cold(int n) { return n > 3 ? n / 5 : 1; }\n",
    "init/main.c": """
int hot(int), cold(int);
__attribute__((noinline)) int loop(unsigned sum) {
    for (int n = 0; n < 1000000; n++) sum += hot(n & 1023);
    return sum;
}
int main(int count, char **words) { return !loop(cold(count)); }
""",
}


@pytest.fixture
def kbuild(builder, tmp_path):
    """Runs the real make, ccache and GCC on that source."""
    write_tree(tree := tmp_path / "cache/small", FILES)
    return replace(builder._kbuild, source=SimpleNamespace(tree=tree))


def make(kbuild, objects, *arguments):
    kbuild.compile(objects, list(arguments), objects.with_suffix(".log"), lambda: None)
    return objects
