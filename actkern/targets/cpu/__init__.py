"""Kernels for this processor, and the machine code that calls them from Python."""
