from functools import partial

import torch
from polars.testing import assert_frame_equal

from tests.support import MODEL, sweep, table


def test_compiling_changes_no_figure_even_of_detectors_that_watch_layers(tmp_path, monkeypatch):
    graphs = []

    def recording(graph, inputs):
        graphs.append(graph)
        return graph

    defenses = [{"name": "patch_processing", "grid": 4, "trials": 4}, {"name": ["fused", "ibd_psc"], "fpr": 0.2}]
    sections = {"models": [MODEL | {"epochs": 1}], "defenses": defenses}
    expected = sweep(tmp_path / "eager", **sections)
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=recording, fullgraph=True))
    found = sweep(tmp_path / "compiled", **sections, resources={"train": {"compile": True}, "score": {"compile": True}})
    assert len(graphs) >= 2 and not any("mkldnn" in graph.code for graph in graphs)
    for name in ("models", "detection", "scores"):
        assert_frame_equal(table(found, name), table(expected, name), rel_tol=1e-2, abs_tol=1e-2)
