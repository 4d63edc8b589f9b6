"""Reads a run's figures, and says in one sentence what limits it."""

from collections.abc import Iterable, Sequence

from streamflow.runtime.report import EdgeReport, StageReport

NOTICEABLE = 0.01
"""The share of items that an entrance must lose before a stage is blamed."""


def bottleneck(live: bool, stages: Sequence[StageReport], edges: Sequence[EdgeReport]) -> str:
    busiest = _busiest(stages)
    if busiest is None:
        return "No stage has taken any time, so there is no bottleneck."
    if not live:
        return f"{_cost(busiest)}, and limits this run: {_faster(busiest)}."
    for reason in ("late", "superseded"):
        entrances = [edge for edge in edges if edge.kind != "latest" and _lost(edge, reason) > NOTICEABLE]
        for edge in sorted(entrances, key=lambda edge: -_lost(edge, reason)):
            slowest = _busiest(stage for stage in stages if stage.branch == edge.target) or busiest
            share = f"{_lost(edge, reason):.0%} of the items of {edge.source!r}"
            if reason == "late":
                return f"{_cost(slowest)}, so {share} were dropped: put it behind desync(), or {_faster(slowest)}."
            return f"{_cost(slowest)}, so its branch skips {share}: for fresher results, {_faster(slowest)}."
    return f"Every stage keeps up; the busiest, {busiest.name!r}, works {busiest.load:.0%} of the time."


def _busiest(stages: Iterable[StageReport]) -> StageReport | None:
    return max((stage for stage in stages if stage.load), key=lambda stage: stage.load, default=None)


def _lost(edge: EdgeReport, reason: str) -> float:
    return edge.drops.get(reason, 0) / max(edge.offered, 1)


def _cost(stage: StageReport) -> str:
    return f"{stage.name!r} takes {(stage.median or 0) * 1e3:.3g} ms for each item"


def _faster(stage: StageReport) -> str:
    if "accelerator" in stage.notes:
        return "try a smaller model or a faster accelerator"
    if stage.name == stage.branch and not stage.taken:
        return "try a smaller or lighter input"
    return "make it faster or give it fewer items with desync(fps=...)"
