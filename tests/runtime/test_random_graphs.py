import os

import pytest

from streamflow.testing import simulate
from tests.support.graphs import Graph
from tests.support.stages import assert_counts_add_up

SEEDS = range(int(os.environ.get("STREAMFLOW_TEST_SEEDS", "150")))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_batch_run_equals_a_sequential_evaluation(seed):
    graph = Graph(seed, live=False)
    assert_counts_add_up(simulate(*graph.streams).report)
    assert graph.logs == [known.values for known in graph.known]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_live_run_ends_in_order_with_counts_that_add_up(seed):
    graph = Graph(seed, live=True)
    report = simulate(*graph.streams).report
    assert_counts_add_up(report)
    assert "stopped" not in report.drops
    admitted = {edge.target: edge.delivered for edge in report.edges if edge.kind == "source"}
    for row in report.stages.values():
        if row.name != row.branch:
            assert (
                row.taken == row.sent + row.gaps == admitted.get(row.branch, report.stages[row.branch].sent)
            )
    for known, log in zip(graph.known, graph.logs, strict=True):
        seqs = [seq for seq, _, _ in log]
        assert seqs == sorted(set(seqs))
        if known.stream.node.kind == "source" and known.items:
            assert log[-1] == known.items[-1]
