"""Arrays of each library, and a comparison of all that such an array is."""

import numpy as np
import scipy.sparse

from tests.optional import da, jax, pd, pl, torch, xr


class Reversing(np.ndarray):
    """A subclass with an operator of its own."""

    def __sub__(self, other):
        return np.subtract(other, self)


def _square(values, dtype):
    return values.astype(dtype)[: min(values.shape), : min(values.shape)]


# Each takes a matrix of values and a type.
KINDS = {
    "Series": lambda v, dtype: pd.Series(v.astype(dtype).ravel(), name="s"),
    "DataFrame": lambda v, dtype: pd.DataFrame(v.astype(dtype)),
    "DataArray": lambda v, dtype: xr.DataArray(
        v.astype(dtype), {"row": range(len(v))}, ["row", "column"], name="d"
    ),
    "Polars": lambda v, dtype: pl.Series(f"p{v.flat[1]}", v.astype(dtype).ravel()).scatter(2, None),
    "masked": lambda v, dtype: np.ma.masked_greater(v.astype(dtype), 2.5),
    "matrix": lambda v, dtype: np.matrix(_square(v, dtype)),
    "csr_matrix": lambda v, dtype: scipy.sparse.csr_matrix(
        abs(_square(np.nan_to_num(v), "i1")) + 1, dtype=dtype
    ),
    "subclass": lambda v, dtype: v.astype(dtype).view(Reversing),
    "Dask": lambda v, dtype: da.from_array(v.astype(dtype), 2),
    "JAX": lambda v, dtype: jax.numpy.asarray(v.astype(dtype)),
    "tensor": lambda v, dtype: torch.from_numpy(v.astype(dtype)),
}


def outcome(formula, *arguments):
    """What the undecorated formula gives, or None if it cannot take the arguments."""
    try:
        y = formula(*arguments)
    except Exception:
        return None
    results = y if type(y) is tuple else (y,)
    return (
        None
        if any(
            getattr(r, "dtype", None) == np.dtype("O") for r in results if isinstance(r, np.ndarray)
        )
        else y
    )


def _taken_apart(y):
    """Its values as an array, and all else about it."""
    library = type(y).__module__.partition(".")[0]
    if library == "pandas":
        types = [*y.dtypes] if y.ndim == 2 else [y.dtype, y.name]
        return y.to_numpy(float, na_value=np.nan), [*types, *map(list, y.axes)]
    if library == "xarray":
        coordinates = {name: value.values.tolist() for name, value in y.coords.items()}
        return y.values, [y.dtype, y.dims, y.name, y.attrs, coordinates]
    if library == "polars":
        return y.to_numpy(), [y.dtype, y.name, y.is_null().to_list()]
    if library == "torch":
        return y.double().numpy(), [y.dtype]
    if library == "scipy":
        return y.toarray(), [y.dtype]
    if np.ma.isMaskedArray(y):
        return np.ma.filled(y, 0), [y.dtype, np.ma.getmaskarray(y).tolist()]
    return np.asarray(y), [np.asarray(y).dtype]


def assert_same_result(found, expected, note=""):
    assert type(found) is type(expected), note
    if isinstance(expected, tuple):
        for y, want in zip(found, expected, strict=True):
            assert_same_result(y, want, note)
        return
    (values, facts), (wanted, true_facts) = _taken_apart(found), _taken_apart(expected)
    assert (values.shape, facts) == (wanted.shape, true_facts), note
    tolerance = 1e-2 if "float16" in str(facts[0]) else 3e-5
    values, wanted = values.astype(float), wanted.astype(float)
    np.testing.assert_allclose(values, wanted, tolerance, tolerance, err_msg=str(note))
