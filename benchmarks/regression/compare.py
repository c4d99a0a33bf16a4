"""Compare the checkout, uncommitted changes included, with a git ref. Exit 1 on a slowdown.

`asv continuous` finds the suspects. Noise seldom picks the same case twice, so they are measured
again in new processes, and only those that are slower every time count.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from .cases import labels

FACTOR = 1.15
TRIALS = 4
ASV = (sys.executable, "-m", "asv")
# A row of asv's table: "+" is slower, and "!" no longer runs.
WORSE = re.compile(r"^\| *[+!] *\|[^|]*\|[^|]*\| *(?P<ratio>\S+) *\| *(?P<name>.*?) *\|$", re.M)


def git(*arguments: str, **variables: str) -> str:
    environment = os.environ | variables
    return subprocess.check_output(["git", *arguments], env=environment, text=True).strip()


def snapshot() -> str:
    """A commit of the working tree, since asv builds only commits. No ref or index changes."""
    with tempfile.TemporaryDirectory() as directory:
        index = str(Path(directory, "index"))
        git("read-tree", "HEAD", GIT_INDEX_FILE=index)
        git("add", "--all", GIT_INDEX_FILE=index)
        tree = git("write-tree", GIT_INDEX_FILE=index)
    author = "-c", "user.name=asv", "-c", "user.email=asv@localhost"
    return git(*author, "commit-tree", tree, "-p", "HEAD", "-m", "The working tree")


def slower(
    before: str, after: str, patterns: Sequence[str], cases: Sequence[str]
) -> dict[str, str]:
    """asv's name and ratio for each benchmark that got worse."""
    # asv picks a case by its position, so both commits must be given the same list.
    variables = {
        "ACTKERN_BENCH_CASES": ",".join(cases),
        "ACTKERN_CACHE_DIR": str(Path(".asv/kernels").resolve()),
    }
    command = [*ASV, "continuous", "--interleave-rounds", "--show-stderr", f"--factor={FACTOR}"]
    if sys.platform == "linux":  # otherwise each case starts a new Python, which takes a second
        command.append("--launch-method=forkserver")
    command += [*(f"--bench={pattern}" for pattern in patterns), before, after]
    run = subprocess.run(
        command,
        env=os.environ | variables,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    with open(".asv/compare.log", "a") as log:
        log.write(run.stdout)
    worse = {row["name"]: row["ratio"] for row in WORSE.finditer(run.stdout)}
    if run.returncode and not worse:
        sys.exit(f"{run.stdout}\nasv failed.")
    return worse


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ref", nargs="?", default="HEAD", help="default: HEAD")
    parser.add_argument("--ops", nargs="+", help="time these ops, and nothing else")
    options = parser.parse_args()
    cases = [case for case in labels() if not options.ops or case.split()[0] in options.ops]
    if not cases:
        parser.error(f"no op is named {' or '.join(options.ops)}")

    before, after = git("rev-parse", "--verify", f"{options.ref}^{{commit}}"), snapshot()
    Path(".asv").mkdir(exist_ok=True)
    Path(".asv/compare.log").write_text("")
    subprocess.run([*ASV, "machine", "--yes"], check=True, capture_output=True)
    print(f"Comparing with {options.ref}; asv's tables go to .asv/compare.log.", flush=True)
    worse = slower(before, after, ["Speed"] if options.ops else [], cases)
    ratios = {name: [ratio] for name, ratio in worse.items()}
    for _ in range(TRIALS - 1):
        if not ratios:
            break
        print(f"Measuring {len(ratios)} suspects again.", flush=True)
        cases = [case for case in cases if any(repr(case) in name for name in ratios)]
        worse = slower(before, after, [re.escape(name) for name in ratios], cases)
        ratios = {name: [*ratios[name], worse[name]] for name in ratios if name in worse}

    for name, trials in ratios.items():
        print(f"WORSE: {name}: {', '.join(trials)} times {options.ref}")
    if ratios:
        sys.exit(1)
    print(f"Nothing is more than {FACTOR - 1:.0%} worse than {options.ref}.")


if __name__ == "__main__":
    main()
