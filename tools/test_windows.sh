#!/usr/bin/env bash
# Runs the CPU's tests on a Windows Python under Wine. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

for tool in wine micromamba; do
    command -v $tool >/dev/null || {
        echo "$tool is missing: this needs Debian's wine and wine64, and micromamba" >&2
        exit 1
    }
done

home=$PWD/build/windows
export WINEPREFIX=$home/prefix WINEDEBUG=-all
if [ ! "$home/ready" -nt pyproject.toml ]; then
    rm -rf "$home" && mkdir -p "$home"
    micromamba create --quiet --yes --prefix "$home/python" --channel conda-forge \
        --platform win-64 python=3.11
    "${PYTHON:-python3}" -m pip install --quiet --target "$home/site" --only-binary=:all: \
        --python-version 3.11 --platform win_amd64 . colorama tzdata hypothesis mpmath pytest \
        pytest-xdist "dask[array,dataframe]" networkx sparse threadpoolctl xarray
    rm -r "$home/site/actkern"  # the checkout is what is tested
    wine reg add 'HKCU\Software\Wine' /v Version /d win10 /f
    touch "$home/ready"
fi

# NumPy needs the real C runtime, and Wine's debugger would hang after a crash.
export WINEDLLOVERRIDES="ucrtbase=n;winedbg.exe=d"
export WINEPATH="Z:$home/python;Z:$home/python/Library/bin" PYTHONPATH="Z:$home/site"
# Python under Wine cannot start on a file or a terminal, so it gets pipes.
: | wine "$home/python/python.exe" -m pytest --numprocesses auto "$@" 2>&1 | cat
