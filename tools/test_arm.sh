#!/usr/bin/env bash
# Runs a sample of every kind of kernel on an Arm Python under qemu. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

for tool in qemu-aarch64 apt-get dpkg; do
    command -v $tool >/dev/null || {
        echo "$tool is missing: this needs Debian 12, with its qemu-user package" >&2
        exit 1
    }
done

home=$PWD/build/arm
if [ ! "$home/ready" -nt pyproject.toml ]; then
    rm -rf "$home" && mkdir -p "$home/lists/partial"
    apt=(apt-get -qq -oAPT::Architecture=arm64 -oAPT::Architectures=arm64 -oAPT::Sandbox::User="$(id -un)"
        -oDir::State::Lists="$home/lists" -oDir::State::status=/dev/null -oDir::Cache="$home")
    "${apt[@]}" update
    (cd "$home" && "${apt[@]}" download libc6 libgcc-s1 libstdc++6 zlib1g libexpat1 libffi8 libssl3 \
        libbz2-1.0 liblzma5 libuuid1 libcrypt1 {python3.11,libpython3.11}-minimal libpython3.11-stdlib)
    for package in "$home"/*.deb; do dpkg -x "$package" "$home/root"; done
    "${PYTHON:-python3}" -m pip install --quiet --target "$home/site" --only-binary=:all: \
        --python-version 3.11 --platform={manylinux_2_28,manylinux_2_27,manylinux2014}_aarch64 \
        . hypothesis mpmath pytest
    rm -r "$home/site/actkern"  # the checkout is what is tested
    touch "$home/ready"
fi

PYTHONPATH=$home/site qemu-aarch64 -cpu neoverse-n1 -L "$home/root" "$home/root/usr/bin/python3.11" \
    -m pytest tests/test_every_kind.py tests/test_neon.py -m "not cuda" "$@"
