# shellcheck shell=sh
# PID 1 of the installer. Its root is /dev/vdb, read-only, and it installs a copy on /dev/vda.
set -eux
export PATH=/usr/sbin:/usr/bin
here=/usr/local/lib/lab

mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t tmpfs tmpfs /run
mount -t tmpfs tmpfs /tmp
/usr/lib/systemd/systemd-udevd --daemon
udevadm trigger --subsystem-match=block --settle

sfdisk --quiet /dev/vda <$here/partitions
udevadm settle
mkfs.vfat /dev/vda1
sh -eux $here/copy-root.sh
mkdir /mnt/boot/efi
mount /dev/vda1 /mnt/boot/efi

for folder in dev proc sys run tmp; do
    mount --bind /$folder /mnt/$folder
done
chroot /mnt grub-install --target=x86_64-efi --removable --no-nvram
chroot /mnt sh -eux $here/configure.sh "$(uname -r)"
umount --recursive /mnt

echo "lab: installed"
reboot --force --force
