# shellcheck shell=sh
release=$1

update-initramfs -c -k "$release"
grub-mkconfig --output=/boot/grub/grub.cfg

# Otherwise kdump-tools makes one in the first boot, which then takes minutes longer than any other.
mkdir -p /var/lib/kdump
cp "/boot/initrd.img-$release" /var/lib/kdump
