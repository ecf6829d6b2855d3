"""Where the work on each section and each pair is done: on threads or a cluster, unless it is stored."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cellweave._runtime import thread_count, thread_map
from cellweave.errors import InputError, require_extra
from cellweave.io.paths import PathLike
from cellweave.io.store import Record, Store, key_of
from cellweave.pipeline.work.progress import Item, progress_bar

if TYPE_CHECKING:
    from cellweave.pipeline.work.cluster import Cluster

# Takes its inputs by position and `threads` by name. The record depends on the inputs alone.
Task = Callable[..., Record]


@dataclass(frozen=True)
class Runner:
    threads: int | None = None
    cluster: "Cluster | None" = None
    store: Store | None = None
    progress: bool = False

    def watch(self, items: Iterable[Item], total: int, description: str) -> Iterable[Item]:
        return progress_bar(items, total, description, self.progress)

    def map(self, task: Task, jobs: Iterable[tuple[Any, ...]], count: int) -> Iterator[Record]:
        """The task's record for each of `count` jobs, in order. Jobs are drawn only a few ahead."""
        if self.cluster is not None:
            found = thread_map(lambda job: (job, *self._look_up(task, job)), jobs, self.threads)
            return self.cluster.map(task, found, self._keep)

        def run(job: tuple[Any, ...]) -> Record:
            key, record = self._look_up(task, job)
            return self._keep(key, task(*job, threads=self.threads)) if record is None else record

        # Too few jobs to fill the threads take them in turn.
        return thread_map(run, jobs, self.threads if count >= thread_count(self.threads) else 1)

    def _look_up(self, task: Task, job: tuple[Any, ...]) -> tuple[str, Record | None]:
        if self.store is None:
            return "", None
        key = key_of(task.__name__, job)
        return key, self.store.load(key)

    def _keep(self, key: str, record: Record) -> Record:
        if self.store is not None:
            self.store.save(key, record)
        return record


IN_THREADS = Runner()


@contextmanager
def open_runner(
    threads: int | None,
    scheduler: Any,
    store: PathLike | Store | None,
    check_inputs: Callable[[], None],
    progress: bool = False,
) -> Iterator[Runner]:
    """`scheduler` is an address or a Dask client. `check_inputs` raises if an input has changed meanwhile."""
    store = store if store is None or isinstance(store, Store) else Store(store)
    with ExitStack() as stack:
        cluster = None
        if scheduler is not None:
            require_extra("dask", "distributed")
            from cellweave.pipeline.work.cluster import connect

            cluster = stack.enter_context(connect(scheduler))
        try:
            yield Runner(threads, cluster, store, progress)
        finally:
            if store is not None:
                _distrust_changed(store, check_inputs)


def _distrust_changed(store: Store, check_inputs: Callable[[], None]) -> None:
    """A record may hold the new content's result under the old content's hash."""
    try:
        check_inputs()
    except InputError:
        store.discard(store.saved)
        raise
