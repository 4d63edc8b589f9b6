"""The format of a recording: one SQLite database, so that one cut short by `kill -9` is a consistent prefix."""

from streamflow.graph.plan import Plan
from streamflow.graph.stream import Node

VERSION = 1
FILE = "run.sqlite"

TABLES = f"""
PRAGMA user_version = {VERSION};
CREATE TABLE run (live INTEGER NOT NULL);
CREATE TABLE stages (name TEXT PRIMARY KEY, shape TEXT NOT NULL);
CREATE TABLE choices (key TEXT, number INTEGER, choice, PRIMARY KEY (key, number)) WITHOUT ROWID;
CREATE TABLE items (source TEXT, seq INTEGER, time REAL, wall TEXT, value TEXT, data BLOB, UNIQUE (source, seq));
"""


def shapes(plan: Plan) -> dict[str, str]:
    """For each stage that has data or choices of its own, what must be the same in a replay."""
    return {plan.names[node]: _shape(node, plan) for node in plan.nodes if _is_recorded(node)}


def _is_recorded(node: Node) -> bool:
    return node.kind != "stage" or len(node.plain) < len(node.inputs) or bool(node.stage and node.stage.timed)


def _shape(node: Node, plan: Plan) -> str:
    inputs = (f"{edge.kind} {plan.names[edge.stream.node.origin]}" for edge in node.inputs)
    return f"{node.kind}({', '.join(inputs)})"
