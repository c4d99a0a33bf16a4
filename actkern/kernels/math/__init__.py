"""Vectorisable replacements for libm, in float32 and float64."""
