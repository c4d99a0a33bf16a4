"""The manual's examples run, its links lead somewhere, and its tables are up to date."""

import doctest
import inspect
import re
from operator import attrgetter

import numpy as np
import pytest

import actkern as act
from actkern.ops.activations import OPS
from tests.optional import skip_unless_importable
from tools import stub
from tools.manual.pages import PAGES, filled
from tools.manual.results import INSTRUCTION_SETS, errors

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.cuda] * (page.stem == "cuda"))
        for page in PAGES
        if "```pycon" in page.read_text("utf-8")
    ],
)
def test_the_examples_give_what_they_show(page):
    skip_unless_importable(page.read_text("utf-8"))
    failed, tried = doctest.testfile(str(page), module_relative=False, encoding="utf-8")
    assert tried and not failed


@each_page
def test_the_tables_match_the_registry_and_the_stored_results(page):
    assert page.read_text("utf-8") == filled(page.read_text("utf-8")), "run make manual"


@each_page
def test_the_links_lead_somewhere(page):
    for path, heading in re.findall(r"\]\(([\w/.]*)#?([\w-]*)\)", page.read_text("utf-8")):
        text = (page.parent / (path or page.name)).read_text("utf-8")
        headings = [h.lower().replace(" ", "-") for h in re.findall(r"^#+ (.*)", text, re.M)]
        assert not heading or heading in headings


@pytest.mark.parametrize("instructions", INSTRUCTION_SETS)
def test_the_published_sweep_is_a_full_one(instructions):
    rows = errors(instructions)
    assert rows.keys() == OPS.keys()
    for row in rows.values():
        assert row["float32"]["inputs"] == 2**32 and row["float64"]["inputs"] >= 10**6
        assert max(row["float32"]["max_ulp"], row["float64"]["max_ulp"]) <= row["bound"]


@pytest.mark.parametrize("name", [*act.__all__, *(f"sparse.{n}" for n in act.sparse.__all__)])
def test_the_examples_in_a_docstring_give_what_they_show(name):
    names = {"np": np} | {public: getattr(act, public) for public in act.__all__}
    names |= vars(act.sparse) if "." in name else {}
    text = inspect.getdoc(attrgetter(name)(act))
    examples = doctest.DocTestParser().get_doctest(text, names, name, None, 0)
    assert text and not doctest.DocTestRunner().run(examples).failed


def test_the_stub_has_the_real_signatures():
    assert stub.PATH.read_text("utf-8") == stub.stub(), "run make manual"
