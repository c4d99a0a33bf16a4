"""How a formula is run: as a SIMD loop, a `@vectorize` ufunc, or inside a user's `@njit` code."""
