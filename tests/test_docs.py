import re
from pathlib import Path
from unittest import mock

import pytest
import record_api
from sample_weights import downloaded

import cljax
from cljax.methods._core.registry import _ENTRIES

ROOT = Path(__file__).resolve().parents[1]
BLOCKS = {
    page.name: blocks
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.S))
}


@pytest.mark.slow
@pytest.mark.parametrize("page", BLOCKS)
def test_a_pages_code_runs_and_prints_numbers(page, capsys):
    if page == "pretrained.md":
        downloaded("facebook/dinov2-small")
    with mock.patch.dict(_ENTRIES):  # a page may register a method
        exec("\n".join(BLOCKS[page]), {})
    out = capsys.readouterr().out
    assert re.search(r"\d", out) and "nan" not in out


def test_the_api_reference_is_current():
    assert record_api.PAGE.read_text(encoding="utf-8") == record_api.page(), "run record_api.py"


def test_no_public_name_lacks_a_docstring_or_has_two_homes():
    modules = record_api.packages().values()
    things = [thing for module in modules for thing in record_api.names_in(module).values()]
    assert len(set(things)) == len(things)
    assert not [thing for thing in things if not thing.__doc__]
    for module in modules:
        visible = {name for name in vars(module) if not name.startswith("_")}
        assert visible == set(module.__all__) or module is cljax.losses


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.S)
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name}: {file}"
            if anchor:
                heads = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
                names = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in heads]
                assert anchor in names, f"{page.name}: {file}#{anchor}"
