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
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    done = subprocess.run(command, env={"PYTHONPATH": str(Path(__file__).parents[1])}, capture_output=True, text=True)
    assert done.returncode == 1
    assert "shop.cart -> shop.order -> shop.payment -> shop.cart" in done.stdout
    assert "prices" not in done.stdout
