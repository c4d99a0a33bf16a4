"""A call for each way that work is divided on a GPU, with its value by NumPy or SciPy."""

import re

import numpy as np
import scipy.sparse
from ml_dtypes import bfloat16
from numpy.testing import assert_allclose
from scipy import special

import actkern as act
from tests.harness import assert_same_bits, normal

SHARED_ARRAY = re.compile(r"\.shared .*\.b(\d+) \S+\[(\d+)\]")


def statistics(x, axis):
    """Eight reductions, of which several wait for an earlier one."""
    low, high = x.min(axis, keepdims=True), x.max(axis, keepdims=True)
    centred = (x - x.mean(axis, keepdims=True)) / (high - low)
    spread = np.abs(centred).mean(axis, keepdims=True)
    moments = [((centred / spread) ** power).mean(axis, keepdims=True) for power in (2, 3, 4)]
    return centred * moments[0] + moments[1] / moments[2] + (x > 0).sum(axis, keepdims=True)


def elementwise():
    x = normal((9, 33), bfloat16)
    return act.tanh(x, dtype=np.float32), np.tanh(x.astype(np.float32))


def approximated_for_16_bits():
    x = normal(200, np.float16)
    return act.logistic(x), special.expit(x.astype(np.float64))


def rounded_to_bfloat16():
    x = normal(200, bfloat16)
    return act.square(x), x * x


def rows_within_a_warp():
    x = normal((40, 100))
    return act.softmax(x), special.softmax(x, 1)


def short_rows_through_shared_memory():
    x = normal((150, 10))
    return act.softmax(x), special.softmax(x, 1)


def odd_rows_in_a_loop():
    x = normal((2, 33001))
    return act.log_softmax(x), special.log_softmax(x, 1)


def rows_shared_by_a_cluster():
    x = normal((2, 60001))
    return act.softmax(x) * 60001, special.softmax(x, 1) * 60001


def column_sums_held_by_a_cluster():
    x, dy = normal((5, 16392)), normal((5, 16392), seed=1)
    x[3] += 300  # so that one row is measured again
    wide = x.astype(np.float64)
    y = (wide - wide.mean(1, keepdims=True)) / np.sqrt(wide.var(1, keepdims=True) + 1e-5)
    return act.layer_norm_bwd(dy, x, x[0])[1], (dy * y).sum(0)


def columns_split_between_blocks():
    x = normal((5000, 3))
    return act.log_softmax(x, 0), special.log_softmax(x, 0)


def rows_held_by_a_block():
    x = normal((2, 5000))
    return act.log_softmax(x), special.log_softmax(x, 1)


def statistics_down_columns():
    x = normal((1100, 35), np.float64)
    return act.fuse(lambda x: statistics(x, 0))(x), statistics(x, 0)


def rows_in_turn_with_a_seldom_taken_branch():
    """A team goes through several rows. Only those whose squares overflow are measured again."""
    x, dy = normal((40, 1100)), normal((40, 1100), seed=1)
    x[[1, 2, 7, 20]] *= 1e30
    wide = x.astype(np.float64)
    y = (wide - wide.mean(1, keepdims=True)) / np.sqrt(wide.var(1, keepdims=True) + 1e-5)
    return act.layer_norm_bwd(dy, x)[1], (dy * y).sum(0)


def sparse_rows():
    dense = np.maximum(normal((30, 50)), 0)
    result = act.sparse.softmax(scipy.sparse.csr_array(dense))
    return result.toarray(), special.softmax(np.where(dense, dense, -np.inf), 1)


def sparse_product():
    dense, x = np.maximum(normal((30, 30)), 0), normal((30, 21))
    return act.sparse.matmul(scipy.sparse.csr_array(dense), x), dense @ x


def sampled_product():
    mask, x = normal((30, 30)) > 0, normal((30, 21))
    result = act.sparse.masked_matmul(x, x.T, scipy.sparse.csr_array(mask))
    return result.toarray(), x @ x.T * mask


KINDS = [
    elementwise,
    approximated_for_16_bits,
    rounded_to_bfloat16,
    rows_within_a_warp,
    short_rows_through_shared_memory,
    odd_rows_in_a_loop,
    rows_shared_by_a_cluster,
    column_sums_held_by_a_cluster,
    columns_split_between_blocks,
    rows_held_by_a_block,
    statistics_down_columns,
    rows_in_turn_with_a_seldom_taken_branch,
    sparse_rows,
    sparse_product,
    sampled_product,
]


def shared_bytes(ptx):
    return sum(int(bits) // 8 * int(count) for bits, count in SHARED_ARRAY.findall(ptx))


def check(gpu, kind):
    """Run it in both orders of threads, and give the PTX of its kernels."""
    with act.target("cuda"), gpu.recording() as record:
        forwards, expected = kind()
        with gpu.backwards():
            backwards, _ = kind()
    tolerance = {2: 1e-3, 4: 3e-5, 8: 1e-11}[forwards.itemsize]
    got, expected = forwards.astype(np.float64), expected.astype(np.float64)
    assert_allclose(got, expected, tolerance, tolerance, err_msg=kind.__name__)
    assert_same_bits(backwards, forwards)
    assert record.launches
    return {launch.ptx for launch in record.launches}
