import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
BLOCKS = {
    page.name: blocks
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.S))
}


@pytest.mark.parametrize("page", BLOCKS)
def test_a_pages_code_runs_and_prints_numbers(page, capsys):
    exec("\n".join(BLOCKS[page]), {})
    out = capsys.readouterr().out
    assert re.search(r"\d", out) and "nan" not in out
