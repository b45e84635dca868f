# `make list-modules` prints the modules that a config would build, and compiles nothing.
#
# MAKEFILES names this file, so each make reads it before its own makefile. Kbuild's variables are
# therefore known only inside recipes. Each line is "module-list DIRECTORY ENTRY [PART]". An entry
# is a module's object or a subdirectory's modules.order, and a part is linked into that object.

ifdef sub_make_done

list-subdirs = $(patsubst %/modules.order,%,$(filter %/modules.order,$(obj-m)))
list-parts = $(foreach suffix,-objs -y -m,$($(patsubst %.o,%$(suffix),$(1:$(obj)/%=%))))
list-entry = $(info module-list $(obj) $1) \
	$(foreach part,$(call list-parts,$1),$(info module-list $(obj) $1 $(obj)/$(part)))

.PHONY: list-modules list-directory

# The top Makefile descends into build-dir, or before Linux 6.1 into each of build-dirs.
list-modules:
	@$(foreach dir,$(or $(build-dir),$(build-dirs)),$(info module-list top $(dir)/modules.order) \
		$(MAKE) $(build)=$(dir) need-modorder=1 list-directory &&) :

list-directory:
	@$(foreach entry,$(obj-m),$(call list-entry,$(entry))) :
	@$(foreach dir,$(list-subdirs),$(MAKE) $(build)=$(dir) need-modorder=1 $@ &&) :

endif
