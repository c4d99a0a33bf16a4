"""Other libraries' arrays: each is taken apart, mostly by its own code, and put back together."""
