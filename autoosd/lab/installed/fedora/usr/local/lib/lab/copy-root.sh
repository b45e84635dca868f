# shellcheck shell=sh
vgcreate --autobackup n fedora /dev/vda3
lvcreate --autobackup n --extents 100%FREE --name root fedora
e2image -ra /dev/vdb /dev/fedora/root
mount /dev/fedora/root /mnt
mkfs.ext4 -q -E lazy_itable_init=0 -d /boot /dev/vda2
rm -r /mnt/boot/*
mount /dev/vda2 /mnt/boot
