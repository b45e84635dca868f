# shellcheck shell=sh
release=$1

update-initramfs -c -k "$release"
grub-mkconfig --output=/boot/grub/grub.cfg

# Otherwise kdump-tools makes one in the first boot, which then takes minutes longer than any other.
mkdir -p /var/lib/kdump
cp "/boot/initrd.img-$release" /var/lib/kdump
# It keeps that initramfs for as long as these two files are equal.
cp /etc/kdump/sysctl.conf "/var/lib/kdump/latest_sysctls-$release"
