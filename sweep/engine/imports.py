"""Bring the user's files into the store, so that workers need nothing else."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from dask.system import CPU_COUNT

from sweep.engine import runs
from sweep.engine.evaluate import compute
from sweep.engine.status import StageProgress, Status
from sweep.engine.store import Store
from sweep.engine.user_code import describe
from sweep.engine.work import Task
from sweep.errors import DataError, RunError, SweepError


def run_imports(tasks: Sequence[Task], store: Store, status: Status) -> None:
    """Compute the `imported` stages here. Every bad file is reported, not only the first."""

    def bring(task: Task) -> DataError | None:
        runs.stop_if_cancelled(store, status.run)
        try:
            store.save(task.path, compute(task.nodes[0], store))
        except DataError as error:
            return error
        except SweepError:
            raise
        except Exception as error:
            raise RunError(f"{task.stage}: {describe(error)}. Mend that and run again.") from error
        return None

    for task in tasks:
        status.stages.setdefault(task.stage, StageProgress()).total += 1
    errors = []
    pool = ThreadPoolExecutor(min(CPU_COUNT, 8))
    try:
        for task, error in zip(tasks, pool.map(bring, tasks), strict=True):
            if error:
                errors.append(error)
            else:
                status.stages[task.stage].done += 1
    finally:
        pool.shutdown(cancel_futures=True)
    if errors:
        raise type(errors[0]).merged(errors)
