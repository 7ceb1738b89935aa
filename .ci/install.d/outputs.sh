#!/bin/bash
# The outputs' peers: Chromium, and mosquitto and promtool, which are only unpacked so that no service starts.
set -euo pipefail
DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=600 install -y -qq --no-install-recommends \
    chromium-headless-shell fonts-dejavu-core libdlt2 libwrap0 openssl

peers=$PWD/build/peers
if [ ! -d "$peers" ]; then
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    mkdir -p build "$scratch/peers"
    cd "$scratch"
    apt-get -qq -o APT::Sandbox::User=root download mosquitto prometheus
    unpack() { dpkg-deb --fsys-tarfile "$1"_*.deb | tar -x -C peers --strip-components 3 "${@:2}"; }
    unpack mosquitto ./usr/sbin/mosquitto ./usr/bin/mosquitto_passwd
    unpack prometheus ./usr/bin/promtool
    mv peers "$peers"
fi
