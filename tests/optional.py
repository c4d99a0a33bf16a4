"""The libraries that some machines lack. A test that touches a missing one is skipped."""

import os
import re
from importlib import import_module

import pytest

MODULES = {
    "da": "dask.array",
    "dask": "dask",
    "dd": "dask.dataframe",
    "distributed": "distributed",
    "jax": "jax",
    "pd": "pandas",
    "pl": "polars",
    "polars_testing": "polars.testing",
    "sparse": "sparse",
    "torch": "torch",
    "xr": "xarray",
}


class Missing:
    """Its attributes may be a test's parameters, so only a running test is skipped for them."""

    def __init__(self, name):
        self._name = name

    def __getattr__(self, attribute):
        is_running = "PYTEST_CURRENT_TEST" in os.environ
        if attribute.startswith("_") and not is_running:  # pytest looks a module's globals over
            raise AttributeError(attribute)
        part = Missing(f"{self._name}.{attribute}")
        return part() if is_running else part

    def __call__(self, *arguments, **keywords):
        pytest.skip(f"it needs {self._name}", allow_module_level=True)

    def __repr__(self):
        return self._name


def __getattr__(name):
    if name not in MODULES:
        raise AttributeError(name)
    try:
        return import_module(MODULES[name])
    except ModuleNotFoundError:
        return Missing(MODULES[name])


def skip_unless_importable(code):
    statements = re.findall(r"\b(?:import|from) ([\w.]+(?: as \w+)?(?:, [\w.]+)*)", code)
    for name in re.findall(r"[\w.]+", " ".join(statements)):
        if name in MODULES.values():
            pytest.importorskip(name)
