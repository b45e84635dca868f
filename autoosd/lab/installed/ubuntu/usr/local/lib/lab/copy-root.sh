# shellcheck shell=sh
e2image -ra /dev/vdb /dev/vda2
mount /dev/vda2 /mnt
