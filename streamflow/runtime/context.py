"""What a stage can know of its run."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextlib import AbstractAsyncContextManager
from contextvars import ContextVar
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from streamflow.core.errors import Error
from streamflow.core.packet import SKIP, Gap, Packet
from streamflow.core.secrets import redact
from streamflow.runtime.outlet import Watcher

if TYPE_CHECKING:
    from streamflow.graph.plan import Plan
    from streamflow.graph.stream import Node, Stream
    from streamflow.runtime.report import Report
    from streamflow.runtime.run import Run
    from streamflow.runtime.stats import StageStats

T = TypeVar("T")

current: ContextVar[Context] = ContextVar("streamflow stage")


def context() -> Context:
    """The context of the calling stage: in its `__init__`, `__enter__`, call and `__exit__`."""
    try:
        return current.get()
    except LookupError:
        raise Error("context() works only inside a running stage.") from None


class Context:
    """`now`, `drop`, `note` and `output` may be called from any thread; the rest belongs to the loop."""

    def __init__(self, run: Run, node: Node, stats: StageStats) -> None:
        self._run = run
        self._stats = stats
        self._readings = None if node.kind == "source" else count()
        self.name: str = run.plan.names[node]
        self.live: bool = run.live
        self.replaying: bool = run.script is not None
        """In a replay, a stage must send nothing to the outside world."""
        self.copy: str | None = run.copy
        """The name of this copy of the app, if it is one of several."""
        self.copies: int = run.copies
        """How many copies run at once."""
        self.plan: Plan = run.plan
        self.node: Node = node
        self.item_time = 0.0
        """The time of the item that a per-item stage was last called for, even if all its ports got None."""

    def now(self) -> float:
        """Seconds since the run started, or 0 until it has. A replay gives what the recorded run read."""
        run, now = self._run, self._run.now()
        if self._readings is None:
            return now
        if run.recorder:
            run.recorder.choose(f"{self.name}/now", next(self._readings), now)
        elif run.script and (then := run.script.choice(f"{self.name}/now", next(self._readings))) is not None:
            return float(then)
        return now

    def recall(self, load: Callable[[], str]) -> str:
        """The state that a stage starts from, such as saved counts: `load()`, or in a replay what it gave then."""
        run, key = self._run, f"{self.name}/state"
        if run.script and (then := run.script.choice(key, 0)) is not None:
            return str(then)
        state = load()
        if run.recorder:
            run.recorder.choose(key, 0, state)
        return state

    def decide(self, seq: int, yes: bool) -> bool:
        """The one choice that timing makes about an item: `yes`, or in a replay what was chosen then."""
        run, key = self._run, f"{self.name}/choice"
        if run.script:
            return run.script.choice(key, seq) is not None
        if yes and run.recorder:
            run.recorder.choose(key, seq, 1)
        return yes

    def drop(self, reason: str, count: int = 1) -> Gap:
        """Count a drop under `reason` in the report. Returns `SKIP`, so a stage can `return` it."""
        if count:
            self._stats.drops[reason] += count
        return SKIP

    def fail_later(self, error: Exception) -> None:
        """Log this stage's failure now, and let the others go on. The run raises it when it ends."""
        self._run.fail_later(self._run.runners[self.node].blame(error, None))

    def note(self, **facts: Any) -> None:
        """Set facts for the stage's row in the report."""
        self._stats.notes = self._stats.notes | {
            key: redact(fact) if isinstance(fact, str) else fact for key, fact in facts.items()
        }

    async def has_more(self) -> bool:
        """Whether another item follows this one. It waits until that is known."""
        return (inputs := self._run.runners[self.node].inputs) is not None and await inputs.channels[0].wait()

    def output(self, path: str | Path) -> Path:
        """Where to write a file: `path`, or in a replay a place that spares the live app's files."""
        return self._run.script.output(Path(path)) if self._run.script else Path(path)

    def share(
        self, key: Hashable, factory: Callable[[], AbstractAsyncContextManager[T]]
    ) -> AbstractAsyncContextManager[T]:
        """Use one resource, such as a model, together with every stage and copy that names the same key."""
        return self._run.shared.use(key, factory)

    def report(self) -> Report:
        return self._run.report()

    def watch(self, stream: Stream[T], callback: Callable[[Packet[T]], object]) -> None:
        """Call back on the loop with each value of any stream of the run. It must not block.

        If it raises, the run ends with that error.
        """

        def call(packet: Packet[T]) -> None:
            try:
                callback(packet)
            except Exception as error:
                outlet.detach(watcher)
                self._run.fail(self._run.runners[self.node].blame(error, packet))

        outlet, watcher = self._run.observe(stream), Watcher(call)
        outlet.attach(watcher)
