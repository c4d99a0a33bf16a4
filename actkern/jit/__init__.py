"""An op inside Numba: the `@vectorize` ufunc, and calls from a user's `@njit` code."""
