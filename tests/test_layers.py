import ast

from tests.support import ROOT


def test_workers_import_neither_ray_polars_nor_the_orchestrator():
    imported = set()
    for path in (ROOT / "workers").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.partition(".")[0])
    assert "torch" in imported
    assert not imported & {"ray", "polars", "orchestrator", "patchsweep"}
