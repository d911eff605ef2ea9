"""Contract types for import-linter that it lacks."""

import ast
import graphlib
import importlib.util
from pathlib import Path

from grimp import ImportGraph
from importlinter import Contract, ContractCheck, fields, output


class NoCycles(Contract):
    """No module may import itself through others. Imports in functions and under `TYPE_CHECKING` count too.

    The root package is left out, because it only re-exports names. The built-in `acyclic_siblings` treats each package
    as one node, so it would also forbid two packages from using each other's modules when no module depends on itself.
    """

    def check(self, graph: ImportGraph, verbose: bool) -> ContractCheck:
        """Return the cycles. They share no module, so breaking one may bring another to light."""
        prefixes = tuple(f"{root}." for root in self.session_options["root_packages"])
        modules = sorted(module for module in graph.modules if module.startswith(prefixes))
        importers = {module: sorted(graph.find_modules_that_directly_import(module) - {module}) for module in modules}
        cycles = []
        while cycle := _find_cycle(importers):
            cycles.append(cycle)
            for module in cycle[1:]:
                del importers[module]
        return ContractCheck(kept=not cycles, metadata={"cycles": cycles})

    def render_broken_contract(self, check: ContractCheck) -> None:
        """Print each cycle, with an arrow from each module to the one that it imports."""
        for cycle in check.metadata["cycles"]:
            output.print_error(" -> ".join(cycle), bold=False)


def _find_cycle(importers: dict[str, list[str]]) -> list[str] | None:
    """Return a chain of imports that ends with the module that it began with, if there is one."""
    try:
        graphlib.TopologicalSorter(importers).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


class ForbiddenAttribute(Contract):
    """No code in the packages `source_modules` may use an `attribute` of this name, on any object.

    An attribute can hand out an object whose module may not be imported, and no import would show that.
    """

    source_modules = fields.ListField(subfield=fields.StringField())
    attribute = fields.StringField()

    def check(self, graph: ImportGraph, verbose: bool) -> ContractCheck:
        """Return the file and line of each use."""
        uses = []
        for package in self.source_modules:
            folder = Path(importlib.util.find_spec(package).origin).parent
            for path in sorted(folder.rglob("*.py")):
                for node in ast.walk(ast.parse(path.read_bytes())):
                    if isinstance(node, ast.Attribute) and node.attr == self.attribute:
                        uses.append(f"{path}:{node.lineno}: {ast.unparse(node)}")
        return ContractCheck(kept=not uses, metadata={"uses": uses})

    def render_broken_contract(self, check: ContractCheck) -> None:
        """Print each use."""
        for use in check.metadata["uses"]:
            output.print_error(use, bold=False)
