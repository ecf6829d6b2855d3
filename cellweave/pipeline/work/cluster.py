"""Run tasks on Dask workers. Only this process writes; the workers read the inputs that are files."""

import pickle
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any

import cloudpickle
import dask
import distributed

from cellweave._kernel_cache import source_digest
from cellweave.errors import InputError
from cellweave.io.store import Record

PATIENCE = 60.0  # seconds without a worker
_CONNECT_SECONDS = 10
_POLL_SECONDS = 1.0
_JOBS_A_THREAD = 3


class Cluster:
    def __init__(self, client: Any) -> None:
        self._client, self._address = client, client.scheduler.address
        self._threads, self._asked, self._staffed = 0, -_POLL_SECONDS, time.monotonic()

    def map(
        self,
        task: Callable[..., Record],
        jobs: Iterable[tuple[tuple[Any, ...], str, Record | None]],
        keep: Callable[[str, Record], Record],
    ) -> Iterator[Record]:
        """Jobs come with their keys, and with their records if those are stored. `keep` gets each new one."""
        pending: deque[tuple[str, Any]] = deque()

        def finish() -> Record:
            key, work = pending.popleft()
            return work if isinstance(work, dict) else keep(key, self._wait(work))

        try:
            for job, key, record in jobs:
                pending.append((key, self._submit(task, job) if record is None else record))
                while len(pending) > _JOBS_A_THREAD * max(self._count_threads(), 1):
                    yield finish()
            while pending:
                yield finish()
        finally:
            for _, work in pending:
                if not isinstance(work, dict):
                    work.release()

    def _submit(self, task: Callable[..., Record], job: tuple[Any, ...]) -> Any:
        # As bytes, the job is neither searched for dependencies nor unpacked by the scheduler.
        packed = cloudpickle.dumps((task, job))
        with self._explained():
            return self._client.submit(
                _work, source_digest(), packed, key=f"{task.__name__}-{uuid.uuid4().hex}"
            )

    def _wait(self, future: Any) -> Record:
        self._staffed = time.monotonic()
        while True:
            with self._explained(), suppress(TimeoutError):
                outcome = future.result(_POLL_SECONDS)
                break
            if not self._count_threads() and time.monotonic() - self._staffed > PATIENCE:
                raise InputError(
                    f"the scheduler at {self._address} has had no worker for {PATIENCE:.0f} s: "
                    "start some, and run again"
                )
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _count_threads(self) -> int:
        if time.monotonic() - self._asked > _POLL_SECONDS:
            with self._explained():
                self._threads, self._asked = sum(self._client.nthreads().values()), time.monotonic()
            if self._threads:
                self._staffed = self._asked
        return self._threads

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except distributed.KilledWorker as error:
            raise InputError(
                "one job ended every worker that tried it, most likely for lack of memory: "
                "give the workers more, and run again"
            ) from error
        except (CancelledError, OSError, RuntimeError, ImportError) as error:
            raise InputError(
                f"the cluster at {self._address} failed ({str(error)[:200] or type(error).__name__}): "
                "check that its scheduler runs and that every machine has Cellweave, and run again"
            ) from error


def _work(code: str, packed: bytes) -> Record | Exception:
    """A fault of the input is returned, so that it is not taken for one of the cluster."""
    if code != source_digest():
        return InputError("a worker has another version of Cellweave: install the same on every machine")
    try:
        task, job = pickle.loads(packed)
        # A Dask array that asked the cluster for its chunks would wait for the workers that it occupies.
        with dask.config.set(scheduler="synchronous"):
            return task(*job, threads=1)
    except (InputError, OSError) as error:
        return error


@contextmanager
def connect(scheduler: Any) -> Iterator[Cluster]:
    """Use a client, which stays open, or connect to an address."""
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
        if isinstance(scheduler, distributed.Client):
            if scheduler.scheduler is None:
                raise InputError("the Dask client is closed")
            yield Cluster(scheduler)
            return
        try:
            client = distributed.Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, TypeError, ValueError) as error:
            raise InputError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from error
        try:
            yield Cluster(client)
        finally:
            client.close()
