# Fedora's macros where they exist, so that any rpmbuild can check this.
%{!?python3_sitelib: %global python3_sitelib %(python3 -c 'import sys; print("/usr/lib/python{}.{}/site-packages".format(*sys.version_info))')}
%{!?_sysusersdir: %global _sysusersdir %{_usr}/lib/sysusers.d}
%global units autoosd-champion.service autoosd-enter.service autoosd-fleet.service autoosd-follow.service autoosd-guard.service autoosd-notify.service autoosd-restore.service autoosd-resume.service
# The lab's scripts are for its guest.
%global __requires_exclude_from /autoosd/lab/
%global __brp_mangle_shebangs_exclude_from /autoosd/lab/

Name:           autoosd
Version:        0.2.0
Release:        1%{?dist}
Summary:        Kernel tuner that keeps only the gains it can prove
License:        LicenseRef-Not-Chosen
Group:          System/Kernel
Packager:       The autoosd project
Source0:        %{name}-%{version}.tar.gz
BuildArch:      noarch

BuildRequires:  make
BuildRequires:  python3-devel
BuildRequires:  python3-hatchling
BuildRequires:  python3-pydantic
Requires:       kmod
Requires:       python3 >= 3.11
Requires:       python3-cryptography
Requires:       python3-httpx >= 0.22
Requires:       python3-jinja2
Requires:       python3-prometheus_client
Requires:       python3-psutil >= 5.9
Requires:       python3-pydantic >= 1.8
Requires:       python3-pyroute2
Requires:       python3-rich
Requires:       python3-systemd
Requires:       python3-tenacity
Requires:       systemd
Requires:       util-linux
Requires(post): systemd
Requires(preun): systemd
Recommends:     bc bison ccache cpio diffutils elfutils-libelf-devel findutils flex gawk gcc
Recommends:     dwarves kexec-tools make python3-fastapi python3-uvicorn
Recommends:     openssl openssl-devel patch perl-interpreter python3-kconfiglib shfmt xz zstd
Recommends:     bubblewrap ethtool strace
Suggests:       bpftrace clang distcc elfutils-devel iputils koji lld llvm mokutil perf sbsigntools
# Only a machine that builds needs kconfiglib, so the wheel's own list is not used.
%{?python_disable_dependency_generator}

%description
autoosd makes the Linux kernel faster for the workload of the machine that it
runs on. It tries sysctl values, boot parameters and rebuilt kernels, which it
enters by kexec under a hardware watchdog, and measures each over several
boots. It never changes the boot loader, so a reset restores the stock kernel.

Installing this package starts no campaign.

%package -n autoos-hub
Summary:        Server for a fleet of machines that tune their kernel with autoosd
Group:          System/Kernel
Requires:       %{name} = %{version}-%{release}
Requires:       python3-alembic
Requires:       python3-fastapi >= 0.92
Requires:       python3-sqlalchemy >= 1.4.46
Requires:       python3-uvicorn
Recommends:     python3-psycopg2

%description -n autoos-hub
The hub lets identical boards search together, has each kernel built once,
and rolls a champion out in waves that turn back at the first failure.

%prep
%autosetup

%build
python3 -m hatchling build --target wheel --directory build/wheel
make -f packaging/Makefile manuals

%install
python3 -m zipfile --extract build/wheel/*.whl %{buildroot}%{python3_sitelib}
chmod +x %{buildroot}%{python3_sitelib}/autoosd/lab/tools/lab-*
install -d %{buildroot}%{_bindir}
for program in autoosd:autoosd autoosctl:autoosd.cli autoos-hub:autoosd.fleet.hub; do
    printf '#!/usr/bin/sh\nexec /usr/bin/python3 -I -m %%s "$@"\n' "${program#*:}" \
        >%{buildroot}%{_bindir}/"${program%%:*}"
done
chmod 755 %{buildroot}%{_bindir}/*
make -f packaging/Makefile install DESTDIR=%{buildroot}
gzip -9n %{buildroot}%{_mandir}/man?/*
install -Dm644 -t %{buildroot}%{_prefix}/lib/systemd/system-preset packaging/rpm/80-autoosd.preset

%check
PYTHONPATH=%{buildroot}%{python3_sitelib} python3 -BP -m autoosd.cli --version

# Nothing is started, and nothing restarted: the daemon ends at its next jump anyway, and the
# guard must outlive both an upgrade and the package.
%post
systemd-sysusers autoosd.conf || :
if [ "$1" -eq 1 ]; then
    systemctl --no-reload preset %{units} || :
fi

%preun
if [ "$1" -eq 0 ]; then
    # Even if this fails, the guard ends a trial's boot, and no unit is left to enter a champion.
    autoosctl uninstall || :
    systemctl --no-reload disable %{units} || :
fi

%preun -n autoos-hub
if [ "$1" -eq 0 ]; then
    systemctl --no-reload disable --now autoos-hub.service || :
fi

%postun -n autoos-hub
if [ "$1" -ge 1 ]; then
    systemctl try-restart autoos-hub.service || :
fi

%files -n autoos-hub
%{_bindir}/autoos-hub
%{python3_sitelib}/autoosd/fleet/hub/
%{_prefix}/lib/systemd/system/autoos-hub.service
%{_mandir}/man8/autoos-hub.8*

%files
%exclude %{python3_sitelib}/autoosd/fleet/hub/
%{_bindir}/autoosctl
%{_bindir}/autoosd
%{python3_sitelib}/autoosd/
%{python3_sitelib}/autoosd-%{version}.dist-info/
%{_prefix}/lib/systemd/system/autoosd*.service
%{_prefix}/lib/systemd/system-preset/80-autoosd.preset
%{_prefix}/lib/systemd/catalog/autoosd.catalog
%{_prefix}/lib/kernel/install.d/99-zz-autoosd.install
%{_sysusersdir}/autoosd.conf
%dir %{_sysconfdir}/autoosd
%dir %{_sysconfdir}/autoosd/*.d
%config(noreplace) %{_sysconfdir}/autoosd/autoosd.toml
%{_datadir}/bash-completion/completions/autoosctl
%{_mandir}/man5/autoosd.toml.5*
%{_mandir}/man8/autoosctl.8*
%{_mandir}/man8/autoosd.8*
%doc %{_datadir}/doc/autoosd/

%changelog
* Tue Dec 29 2026 The autoosd project <autoosd@packages.invalid> - 0.2.0-1
- New release. Its CHANGELOG.md has the steps for upgrading.

* Fri Dec 25 2026 The autoosd project <autoosd@packages.invalid> - 0.1.0-1
- First package.
