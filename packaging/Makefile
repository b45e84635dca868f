# All that a package holds beside the Python code. Run it from the top: make -f packaging/Makefile
UNITDIR = /usr/lib/systemd/system
SHARE = $(DESTDIR)/usr/share
HOOKS = conf.d health.d drain.d restore.d notify.d

manuals:
	PYTHONPATH=. python3 -B packaging/manuals.py build/manuals

install:
	install -Dm644 -t $(DESTDIR)$(UNITDIR) systemd/*.service packaging/autoos-hub.service
	install -Dm644 systemd/autoosd.sysusers $(DESTDIR)/usr/lib/sysusers.d/autoosd.conf
	install -Dm644 -t $(DESTDIR)/usr/lib/systemd/catalog systemd/autoosd.catalog
	install -Dm755 systemd/autoosd.kernel-hook $(DESTDIR)/usr/lib/kernel/install.d/99-zz-autoosd.install
	install -Dm644 -t $(DESTDIR)/etc/autoosd build/manuals/autoosd.toml
	install -d $(addprefix $(DESTDIR)/etc/autoosd/,$(HOOKS))
	install -Dm644 -t $(SHARE)/man/man5 build/manuals/*.5
	install -Dm644 -t $(SHARE)/man/man8 build/manuals/*.8
	install -Dm644 build/manuals/autoosctl.bash $(SHARE)/bash-completion/completions/autoosctl
	install -Dm644 -t $(SHARE)/doc/autoosd README.md CHANGELOG.md docs/*.*
	install -Dm644 -t $(SHARE)/doc/autoosd/examples examples/*

.PHONY: manuals install
