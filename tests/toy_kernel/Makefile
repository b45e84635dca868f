VERSION = 6
PATCHLEVEL = 1
SUBLEVEL = 7

olddefconfig localmodconfig bzImage Image modules modules_install:
	@$(file <python) -B kbuild.py $@ "$(O)" "$(ARCH)" "$(LSMOD)" "$(LOCALVERSION)" "$(INSTALL_MOD_PATH)"
