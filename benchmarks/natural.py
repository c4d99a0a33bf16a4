"""Calls as people type them, each beside the fastest of NumPy, SciPy and PyTorch, on one thread.

A peer is handed arrays of its own kind, and must first agree with actkern. The lead is the fastest
peer's time over actkern's.
"""

import argparse
from math import prod
from statistics import geometric_mean
from typing import Any

import numpy as np
import torch

import actkern as act
from benchmarks.regression.everyday import CALLS, Everyday
from benchmarks.regression.timing import interleaved_times, print_header, print_row

LARGE = 10_000  # elements


def check(call: Everyday) -> None:
    def flat(results: Any) -> np.ndarray:
        results = results if type(results) is tuple else (results,)
        return np.concatenate([np.asarray(each).astype(float).ravel() for each in results])

    ours = flat(call.compiled(call.ours)())
    for peer in call.peers:
        np.testing.assert_allclose(ours, flat(call.compiled(peer)()), 2e-3, 2e-3, err_msg=peer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", default=[""], help="parts of the calls to run")
    parser.add_argument("--seconds", type=float, default=0.3, help="for each call")
    options = parser.parse_args()
    act.set_num_threads(1)
    torch.set_num_threads(1)

    print_header("call", "shape", "actkern, µs", "peer, µs", "lead")
    leads = {}
    for call in CALLS:
        if any(part in call.ours for part in options.only):
            check(call)
            ways = {source: call.compiled(source) for source in (call.ours, *call.peers)}
            ours, *peers = interleaved_times(ways, seconds=options.seconds).values()
            leads[call] = min(peers) / ours
            figures = 1e6 * ours, 1e6 * min(peers), leads[call]
            print_row(f"`{call.ours}`", "×".join(map(str, call.shape)), *figures)
    print(f"\n{len(leads)} calls: the geometric mean is {geometric_mean(leads.values()):.2f}.")
    for title, fewest in (("all", 0), (f"those on {LARGE:,} elements or more", LARGE)):
        if among := [call for call in leads if prod(call.shape) >= fewest]:
            least = min(among, key=leads.__getitem__)
            print(f"The least of {title} is {leads[least]:.2f}, for {least.ours}.")


if __name__ == "__main__":
    main()
