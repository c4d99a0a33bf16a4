"""Other libraries' arrays for an op that needs whole rows, which no NumPy protocol provides."""
