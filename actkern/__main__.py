"""``python -m actkern`` says what this installation runs on."""

import platform
from importlib.metadata import version

from . import __version__, get_num_threads
from .lanes import processor
from .lanes.features import features
from .targets import cache
from .targets.cuda.runtime import describe

if __name__ == "__main__":
    libraries = ("numba", "llvmlite", "numpy", "scipy", "ml_dtypes")
    report = {
        "actkern": __version__,
        "python": platform.python_version(),
        **{name: version(name) for name in libraries},
        "processor": processor.description()[1],
        "vector width": f"{features().vector_bits} bits",
        "threads": get_num_threads(),
        "cache": cache.directory(),
        "CUDA": describe(),
    }
    for label, value in report.items():
        print(f"{label:<13} {value}")
