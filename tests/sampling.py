"""Samples of cross products, since each combination is a kernel to compile.

`pytest --exhaustive` takes them whole.
"""

from collections import defaultdict
from zlib import crc32

is_exhaustive = False


def some(choices, key, count=1):
    """`count` choices, evenly spaced. One key always gets the same, so that tests share kernels."""
    choices, first = list(choices), crc32(key.encode()) >> 8
    if is_exhaustive or count >= len(choices):
        return choices
    return [choices[(first + i * len(choices) // count) % len(choices)] for i in range(count)]


def examples(count):
    """For a property whose every few examples compile a kernel."""
    return count if is_exhaustive else count // 2


def left_out(items):
    """Of a test marked `one_in(n)`, all cases but the diagonals of its table of parameters.

    So any `n` successive values of one parameter meet every combination of the others, and the two
    targets get different cases.
    """
    positions, unwanted = defaultdict(dict), set()
    for item in items:
        if not is_exhaustive and (mark := item.get_closest_marker("one_in")):
            diagonal = 0
            for name, value in item.callspec.params.items():
                seen = positions[item.function, name]
                diagonal += seen.setdefault(id(value), len(seen))
            if diagonal % mark.args[0] not in some(range(mark.args[0]), item.originalname):
                unwanted.add(item)
    return unwanted
