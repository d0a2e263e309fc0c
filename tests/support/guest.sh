#!/usr/bin/env bash
# Functions for the tools that make a system of their own, as root.

# debian_root RELEASE TAR PACKAGE,...: from this machine's mirror. It is kept for the next run.
debian_root() {
  [[ ! -e $2 ]] || return 0
  # shellcheck disable=SC2016
  apt-get indextargets --no-release-info --format 'deb $(REPO_URI) $(RELEASE) main' 'Identifier: Packages' 'Component: main' |
    grep -E ' bookworm(-updates|-security)? main' | sed "s/bookworm/$1/" | sort -u |
    mmdebstrap --variant=apt --include="$3" "$1" "$2.new.tar"
  mv "$2.new.tar" "$2"
}

# boot ROOT DISK-SIZE KERNEL-ARGUMENTS QEMU-OPTION...: becomes an emulated machine, with its console on standard output.
boot() {
  mke2fs -q -t ext4 -d "$1" "$1.disk" "$2"
  exec timeout 3000 qemu-system-x86_64 -accel tcg,thread=multi -cpu Nehalem -smp 2 -nographic -no-reboot \
    -drive "file=$1.disk,format=raw,if=virtio,cache=unsafe" -kernel "$1"/boot/vmlinuz-* -initrd "$1"/boot/initrd.img-* \
    -append "root=/dev/vda rw console=ttyS0 loglevel=1 systemd.show_status=no $3" "${@:4}" </dev/null
}
