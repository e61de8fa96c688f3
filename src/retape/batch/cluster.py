"""Workers on a Dask cluster. Dask queues the jobs, places them, and runs again those of a worker that dies.

So a job may run twice, though its future ends once: it must change nothing, and leave writing to whoever submitted it.
A job may hold a password. It travels inside a closure and its task never raises, so Dask has no cause to print it.
"""

import asyncio
import logging
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from typing import Any
from uuid import uuid4

import retape
from retape.batch.workers import T, WorkersLost, pack, unpack
from retape.model.errors import InvalidInput, RetapeError

_WATCH_SECONDS = 1.0
_NO_LIMIT = 2**30


def _task(order: bytes) -> Callable[[], bytes | str]:
    """Dask sends an inner function's code with it. So the scheduler needs no retape, and a worker can say why not."""
    wanted = retape.__version__

    def task() -> bytes | str:
        try:
            from retape import __version__ as version

            if version != wanted:
                return f"it has retape {version}, and this is {wanted}. Install one version on both."
            from retape.batch.workers import work
        except ImportError as error:
            return f"its Python lacks retape ({error}). Install retape {wanted} there."
        return work(order)

    return task


def _result(answer: bytes | str) -> Any:
    if isinstance(answer, str):
        raise RetapeError(answer)
    return unpack(answer)


class Cluster:
    """Jobs run in `folder` on each worker, by default at this folder's path, and `at_most` of them at once."""

    def __init__(self, address: str, folder: str | None, at_most: int | None) -> None:
        try:
            import distributed
            from dask import config, utils
        except ImportError:
            raise InvalidInput("--cluster needs Dask. In retape's folder, run: pip install '.[dask]'") from None
        # Dask, Tornado and asyncio each log, with tracebacks, the failures that are reported here in a line.
        logging.disable(logging.CRITICAL)
        self.room = 1
        self._dask: Any = distributed
        self._address, self._folder, self._at_most = address, folder or os.getcwd(), max(at_most or _NO_LIMIT, 1)
        self._patience = float(utils.parse_timedelta(config.get("distributed.comm.timeouts.connect")))
        self._slots = asyncio.Semaphore(self._at_most)
        self._client: Any = None
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        try:
            self._start(self._connect()).result()
        except BaseException:
            self.close()
            raise

    def check(self, job: Callable[[], object]) -> None:
        """Run a job on every worker, and refuse the cluster if it fails on any."""
        task = _task(pack(job, self._folder))

        async def retape_check() -> bytes | str:
            return await asyncio.to_thread(task)

        async def everywhere() -> Any:
            return await self._watched(self._client.run(retape_check, on_error="return"))

        for worker, answer in sorted(self._start(everywhere()).result().items()):
            # A worker that has just died is no reason to refuse the others.
            if isinstance(answer, OSError):
                continue
            try:
                _result(f"{answer!r}. Give it the same Python and Dask." if isinstance(answer, Exception) else answer)
            except RetapeError as error:
                raise InvalidInput(f"the worker {worker} cannot run the jobs: {error}") from None

    def submit(self, job: Callable[[], T], /) -> Future[T]:
        return self._start(self._run(pack(job, self._folder)))

    def close(self) -> None:
        """The scheduler cancels the tasks of a client that leaves."""
        with suppress(TimeoutError):
            self._start(self._leave()).result(self._patience)
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _start(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    async def _connect(self) -> None:
        try:
            self._client = self._dask.Client(self._address, asynchronous=True, set_as_default=False, name="retape")
            # Dask's own timeout does not cover a server that accepts the connection and is no scheduler.
            await asyncio.wait_for(self._client, self._patience + 2 * _WATCH_SECONDS)
        except (OSError, ValueError, TypeError, RuntimeError, ImportError) as error:
            why = str(error).rstrip(".") or "it does not answer as one"
            raise InvalidInput(
                f"cannot reach a Dask scheduler at {self._address}: {why}. "
                "--cluster takes the address that `dask scheduler` prints, such as tcp://127.0.0.1:8786."
            ) from None
        await self._count_workers()
        self._watcher = asyncio.create_task(self._watch())

    async def _count_workers(self) -> None:
        """Dask would wait for ever for a worker to come."""
        deadline = self._loop.time() + self._patience
        try:
            while not (threads := await asyncio.wait_for(self._client.nthreads(), self._patience + _WATCH_SECONDS)):
                if self._loop.time() > deadline:
                    remedy = f"Start one with: dask worker {self._address}"
                    raise WorkersLost(f"the cluster at {self._address} has no workers. {remedy}")
                await asyncio.sleep(_WATCH_SECONDS / 5)
        except (OSError, RuntimeError, AttributeError):
            raise self._lost() from None
        self.room = min(2 * sum(threads.values()), self._at_most)

    async def _watch(self) -> WorkersLost:
        try:
            while True:
                await asyncio.sleep(_WATCH_SECONDS)
                await self._count_workers()
        except WorkersLost as error:
            return error

    def _lost(self) -> WorkersLost:
        return WorkersLost(f"the Dask scheduler at {self._address} has gone, or has cancelled the jobs")

    async def _watched(self, coroutine: Coroutine[Any, Any, T]) -> T:
        waiting = asyncio.create_task(coroutine)
        try:
            await asyncio.wait([waiting, self._watcher], return_when=asyncio.FIRST_COMPLETED)
            if not waiting.done():
                raise self._watcher.result()
            return waiting.result()
        except (OSError, CancelledError):
            raise self._lost() from None
        finally:
            waiting.cancel()

    async def _run(self, order: bytes) -> Any:
        async with self._slots:
            if self._client.status != "running":
                raise self._lost()
            future = self._client.submit(_task(order), key=f"retape-{uuid4().hex}")
            try:
                answer = await self._watched(future.result())
                return _result(f"a worker cannot run the job: {answer}" if isinstance(answer, str) else answer)
            except self._dask.KilledWorker:
                raise RetapeError("each worker that took the job died") from None
            except RetapeError:
                raise
            except Exception as error:
                raise RetapeError(f"Dask could not run the job: {error!r}") from None
            finally:
                future.release()

    async def _leave(self) -> None:
        if self._client is not None:
            await self._client.close()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
