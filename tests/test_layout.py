import ast
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
# A package may import those of a lower number.
RANK = {
    "errors": -2,
    "version": -2,
    "devices": -1,
    "display": -1,
    "seeding": 0,
    "files": 1,
    "variants": 1,
    "adapt": 1,
    "data": 2,
    "model": 2,
    "prior": 2,
    "forecast": 3,
    "testing": 3,
    "relations": 4,
    "training": 5,
    "storage": 6,
    "plots": 7,
    "forecaster": 8,
    "speed": 9,
    "backtesting": 10,
    "integrations": 11,
    "cli": 11,
    "__main__": 12,
    "__init__": 12,
}


def imported_by(path):
    """What runs. A name that only annotations use is never imported."""
    tree = ast.parse(path.read_text())
    tree.body = [
        node for node in tree.body if not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING")
    ]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_imports_run_one_way():
    upward = []
    for path in (ROOT / "inverter").rglob("*.py"):
        own = path.relative_to(ROOT / "inverter").parts[0].removesuffix(".py")
        for top, *inner in imported_by(path):
            if top == "inverter" and (other := (inner or ["__init__"])[0]) != own and RANK.get(other, 12) >= RANK[own]:
                upward.append((str(path.relative_to(ROOT)), other))
    assert upward == []


def test_the_built_in_attentions_never_import_inverter():
    tops = {parts[0] for path in (ROOT / "variants").rglob("*.py") for parts in imported_by(path)}
    assert "torch" in tops
    assert "inverter" not in tops


def test_invert_imports_neither_pandas_lightning_nor_matplotlib():
    program = """
import sys, torch
from inverter import invert, load_official
for attention in ("full", torch.nn.MultiheadAttention(8, 2)):
    invert(attention, lookback=4, horizon=2)(torch.randn(1, 4, 3))
print(*{"torch", "pandas", "lightning_fabric", "pytorch_lightning", "matplotlib"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True).split() == ["torch"]
