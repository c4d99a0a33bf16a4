"""The accuracy sweep: ``python -m tools.accuracy --help``."""
