"""The package as users meet it: its public names."""

import runpy
from pathlib import Path
from types import ModuleType

import pytest

ROOT = Path(__file__).parent.parent
SYMBOLS = runpy.run_path(str(ROOT / "docs" / "list_symbols.py"))
MODULES = {name: module for name, module, _ in SYMBOLS["namespaces"]() if isinstance(module, ModuleType)}


def test_the_compatibility_page_is_current():
    assert SYMBOLS["PAGE"].read_text() == SYMBOLS["page"](), "run python docs/list_symbols.py"


@pytest.mark.parametrize("name", MODULES)
def test_a_missing_name_points_to_the_compatibility_page(name):
    with pytest.raises(AttributeError, match=r"\.RaggedTensor` does not exist.*docs/compatibility\.md"):
        _ = MODULES[name].RaggedTensor
