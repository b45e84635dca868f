VERSION = 6
PATCHLEVEL = 1
SUBLEVEL = 7

.PHONY: toy mrproper

$(filter-out mrproper,$(MAKECMDGOALS)): toy
	@:

toy:
	@test ! -e .config || { echo "The source tree is not clean" >&2; false; }
	@$(file <python) -B kbuild.py "$(O)" "$(ARCH)" "$(LSMOD)" "$(LOCALVERSION)" \
		"$(INSTALL_MOD_PATH)" $(MAKECMDGOALS)

mrproper:
	@rm -f .config
