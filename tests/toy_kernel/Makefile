VERSION = 6
PATCHLEVEL = 1
SUBLEVEL = 7

olddefconfig localmodconfig bzImage Image modules modules_install:
	@test ! -e .config || { echo "The source tree is not clean" >&2; false; }
	@$(file <python) -B kbuild.py $@ "$(O)" "$(ARCH)" "$(LSMOD)" "$(LOCALVERSION)" "$(INSTALL_MOD_PATH)"

mrproper:
	@rm -f .config
