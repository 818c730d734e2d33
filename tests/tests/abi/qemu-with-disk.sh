#!/bin/sh
# QEMU with the disk that the `dma` tests need. It answers late, so that a test can delegate a
# buffer which the disk has mapped. Without ioeventfd it takes a request before the CPU goes on.
exec "$REDOUBT_IMAGES/qemu-system-aarch64" "$@" \
    -global virtio-mmio.ioeventfd=off \
    -blockdev null-co,node-name=disk,read-zeroes=on,latency-ns=300000000 \
    -device virtio-blk-device,drive=disk
