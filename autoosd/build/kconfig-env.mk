# `make envconfig` prints the environment in which Kbuild runs Kconfig, whose files read it.
#
# MAKEFILES names this file. The top Makefile passes each goal that ends in "config" on to
# scripts/kconfig.

ifeq ($(obj),scripts/kconfig)
.PHONY: envconfig
envconfig:
	@env -0
endif
