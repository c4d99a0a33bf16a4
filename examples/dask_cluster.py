"""An activation and its gradient on an array far larger than a Dask cluster's memory.

The ops take Dask arrays as NumPy's ufuncs do: they only extend the graph, and each worker then
runs the compiled loop on one chunk at a time. Needs ``dask[array,distributed]``.
"""

import argparse
from math import pi, sqrt
from time import perf_counter

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import actkern as act

WORKERS = 2
WORKER_BYTES = 500 * 10**6
CHUNK = 2**22


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=8, help="the array's size (default: 8)")
    size = int(parser.parse_args().gigabytes * 1e9) // 4

    x = da.random.default_rng(0).standard_normal(size, chunks=CHUNK, dtype=np.float32)
    y = act.gelu_erf(x)
    dx = act.gelu_erf_bwd(1.0, x)
    print(f"{x.nbytes / 1e9:.1f} GB on {WORKERS} workers of {WORKER_BYTES / 1e9:.1f} GB each")

    cluster = LocalCluster(
        n_workers=WORKERS,
        threads_per_worker=1,
        memory_limit=WORKER_BYTES,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
    )
    with cluster, Client(cluster):
        began = perf_counter()
        value, slope = dask.compute(y.mean(dtype=np.float64), dx.mean(dtype=np.float64))
        seconds = perf_counter() - began

    print(f"mean value {value:.4f} (in theory {1 / (2 * sqrt(pi)):.4f})")
    print(f"mean slope {slope:.4f} (in theory 0.5000)")
    print(f"{seconds:.1f} s")


if __name__ == "__main__":
    main()
