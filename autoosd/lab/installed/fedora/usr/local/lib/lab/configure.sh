# shellcheck shell=sh
release=$1

# As where kexec-tools came after the initramfs: the shutdown pivots into one that has no kexec.
mv /usr/sbin/kexec /usr/sbin/kexec.hidden
dracut "/boot/initramfs-$release.img" "$release"
mv /usr/sbin/kexec.hidden /usr/sbin/kexec
grub-mkconfig --output=/boot/grub/grub.cfg

chmod 600 /etc/NetworkManager/system-connections/lab.nmconnection
# Debian's policy makes it fail, and there are no credentials to load.
systemctl mask systemd-udev-load-credentials.service

# Through a bind mount, which also shows the folders that are mounted over.
contexts=/etc/selinux/default/contexts/files/file_contexts
mount --bind / /mnt
setfiles -F -m -r /mnt $contexts /mnt
umount /mnt
setfiles -F -m -e /boot/efi $contexts /boot
# Debian's policy confines these too tightly to work: tuned cannot listen to udev, and a journalctl
# that a service starts cannot read the journal. With this label they run unconfined.
chcon system_u:object_r:bin_t:s0 /usr/sbin/tuned /usr/bin/journalctl
