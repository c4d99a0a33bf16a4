"""The compile cache saves time, and whatever goes wrong with it costs only time."""

import shutil
import subprocess
import sys

import pytest

from actkern.targets.cache import cached
from tests.harness import ROOT, output_of, run_python, start_python

SQUARE = """
    from actkern.targets.cpu import compiler
    compiled, generate = [], compiler._generate
    compiler._generate = lambda *arguments: compiled.append(1) or generate(*arguments)
    print(act.square(np.float32([3]))[0], "compiled" if compiled else "loaded")
"""


def files_in(directory):
    return [path for path in directory.rglob("*") if path.is_file()]


@pytest.fixture
def installed(tmp_path):
    """The root of a copy of the package."""
    ignore = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(ROOT / "actkern", tmp_path / "site" / "actkern", ignore=ignore).parent


def test_import_compiles_nothing_and_loads_no_library_that_numba_does_not(tmp_path):
    listing = "import sys; print(*sys.modules)"
    numba_alone = subprocess.check_output(
        [sys.executable, "-c", f"import numba; {listing}"], text=True
    )
    code = f"""
        import gc, numba
        dispatchers = [d for d in gc.get_objects() if type(d) is numba.core.registry.CPUDispatcher]
        assert not any(d.overloads for d in dispatchers)
        {listing}
    """
    extra = set(run_python(code, ACTKERN_CACHE_DIR=tmp_path).split()) - set(numba_alone.split())
    allowed = {*sys.stdlib_module_names, "actkern", "llvmlite", "numba", "numpy"}
    assert {name for name in extra if name.split(".")[0] not in allowed} == set()
    assert not any(name.startswith(("numba.cuda", "actkern.fusion")) for name in extra)
    assert not files_in(tmp_path)


@pytest.mark.parametrize(
    "first_use",
    [
        "print(act.square([1.5], dtype='bfloat16').dtype)",
        "print(act.softmax([1.5], dtype='bfloat16').dtype)",
        "print(act.trace(np.eye(2), dtype='bfloat16').dtype)",
        "print('bfloat16' * act.supports('relu', 'bfloat16'))",
        "import torch; print(act.square(torch.ones(1, dtype=torch.bfloat16)).dtype)",
    ],
)
def test_bfloat16_works_though_nobody_has_imported_ml_dtypes(first_use):
    assert run_python(first_use).endswith("bfloat16")


def test_a_second_process_compiles_nothing_unless_the_file_is_truncated(tmp_path):
    assert run_python(SQUARE, ACTKERN_CACHE_DIR=tmp_path) == "9.0 compiled"
    assert run_python(SQUARE, ACTKERN_CACHE_DIR=tmp_path) == "9.0 loaded"
    entry, *_ = files_in(tmp_path)
    whole = entry.read_bytes()
    entry.write_bytes(whole[: len(whole) // 2])
    assert run_python(SQUARE, ACTKERN_CACHE_DIR=tmp_path) == "9.0 compiled"
    assert entry.stat().st_size == len(whole)


@pytest.mark.parametrize(
    "damage",
    [
        lambda entry, other: entry.write_bytes(b""),
        lambda entry, other: entry.write_bytes(entry.read_bytes()[:-1] + b"?"),
        lambda entry, other: entry.write_bytes(other.read_bytes()),
        lambda entry, other: (entry.unlink(), entry.mkdir()),
    ],
    ids=["emptied", "altered", "swapped", "a directory"],
)
def test_a_damaged_entry_is_built_again(damage, tmp_path, monkeypatch):
    monkeypatch.setenv("ACTKERN_CACHE_DIR", str(tmp_path))
    cached("this", lambda: b"old")
    (entry,) = files_in(tmp_path)
    cached("other", lambda: b"other")
    (other,) = set(files_in(tmp_path)) - {entry}
    assert cached("this", lambda: b"new") == b"old"
    damage(entry, other)
    assert cached("this", lambda: b"new") == b"new"
    assert set(files_in(tmp_path)) <= {entry, other}


def test_code_for_one_processor_is_not_served_to_another(tmp_path, monkeypatch):
    monkeypatch.setenv("ACTKERN_CACHE_DIR", str(tmp_path))
    cached("this", lambda: b"native")
    monkeypatch.setattr("actkern.lanes.processor.description", lambda: ("", "other", ""))
    assert cached("this", lambda: b"other") == b"other"


def test_an_edited_primitive_takes_effect(installed, tmp_path):
    code = "print(act.exp(np.float32(0)))"
    assert run_python(code, installed, ACTKERN_CACHE_DIR=tmp_path / "cache") == "1.0"
    with (installed / "actkern/kernels/math/exponential.py").open("a") as source:
        source.write("\nfrom ...lanes import scalar\nexp = scalar(lambda x: x + 42)\n")
    (installed / "actkern/.#dispatch.py").symlink_to("an editor's lock")
    assert run_python(code, installed, ACTKERN_CACHE_DIR=tmp_path / "cache") == "42.0"


def test_an_edit_after_the_import_neither_meets_old_code_nor_leaves_new(installed, tmp_path):
    code = """
        from pathlib import Path
        from actkern.targets.cache import cached
        before = cached("this", lambda: b"old")
        with Path(act.__file__).open("a") as source:
            source.write("# edited")
        print(before, cached("this", lambda: b"new"), cached("other", lambda: b"new"))
    """
    folder = tmp_path / "cache"
    assert run_python(code, installed, ACTKERN_CACHE_DIR=folder) == "b'old' b'new' b'new'"
    assert len(files_in(folder)) == 1


def test_a_read_only_install_with_no_writable_directory(installed, tmp_path):
    # Permissions do not stop root, but nobody can make a directory where a file is.
    for package in installed.rglob("__init__.py"):
        (package.parent / "__pycache__").touch()
    (home := tmp_path / "home").touch()
    before = files_in(tmp_path)
    variables = {"HOME": home, "XDG_CACHE_HOME": None, "ACTKERN_CACHE_DIR": None}
    assert run_python(SQUARE, installed, **variables) == "9.0 compiled"
    assert files_in(tmp_path) == before


def test_eight_cold_processes_at_once(tmp_path):
    code = "print(act.square(np.{}(3)), act.square(np.{}(5)))"
    orders = [("float32", "float64"), ("float64", "float32")] * 4
    processes = [start_python(code.format(*o), ACTKERN_CACHE_DIR=tmp_path) for o in orders]
    assert [output_of(process) for process in processes] == ["9.0 25.0"] * 8
    assert not [path for path in files_in(tmp_path) if path.suffix]
    assert run_python(SQUARE, ACTKERN_CACHE_DIR=tmp_path) == "9.0 loaded"
