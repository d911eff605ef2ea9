import subprocess
import sys
from pathlib import Path

CONFIG = """
[tool.importlinter]
root_package = "shop"
contract_types = ["no_cycles: scripts.import_contracts.NoCycles"]

[[tool.importlinter.contracts]]
name = "No cycles"
type = "no_cycles"
"""

ATTRIBUTE_CONFIG = """
[tool.importlinter]
root_package = "shop"
contract_types = ["forbidden_attribute: scripts.import_contracts.ForbiddenAttribute"]

[[tool.importlinter.contracts]]
name = "No host"
type = "forbidden_attribute"
source_modules = ["shop"]
attribute = "host"
"""


def lint_imports():
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    return subprocess.run(command, env={"PYTHONPATH": str(Path(__file__).parents[1])}, capture_output=True, text=True)


def test_a_cycle_through_a_function_and_a_type_only_import_breaks_the_contract():
    modules = {
        "__init__": "import shop.prices",
        "prices": "import shop",
        "cart": "import shop.order, shop.prices",
        "order": "def pay():\n    import shop.payment",
        "payment": "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    import shop.cart",
    }
    Path("shop").mkdir()
    for name, source in modules.items():
        Path(f"shop/{name}.py").write_text(source)
    Path("pyproject.toml").write_text(CONFIG)
    done = lint_imports()
    assert done.returncode == 1
    assert "shop.cart -> shop.order -> shop.payment -> shop.cart" in done.stdout
    assert "prices" not in done.stdout


def test_the_use_of_a_forbidden_attribute_breaks_the_contract():
    Path("shop").mkdir()
    Path("shop/__init__.py").write_text("def look(runtime, host):\n    print(host)\n    return runtime.host.runs")
    Path("pyproject.toml").write_text(ATTRIBUTE_CONFIG)
    done = lint_imports()
    assert done.returncode == 1
    assert "__init__.py:3:runtime.host" in "".join(done.stdout.split())
    assert ":2:" not in done.stdout
