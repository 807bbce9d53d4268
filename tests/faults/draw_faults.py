"""Strike `sweep run` with random faults at random moments, and check that nothing is lost.

    python tests/faults/draw_faults.py COUNT [--seed 0] [--pipeline demo] [--fault NAME] [--jobs 1]

Each fault must end in the right answer, or in a clear error and then a resume to the right
answer. In between, every result must read right or refuse to be read. A seed fixes the faults
and their moments; a moment is a stage of the store's growth, so it means the same on any machine.

To spare the time of imports, each command is forked from a process that has done them. A fault
that ends or pauses a whole cluster strikes a run that starts its own. The other faults, and the
runs that resume, use a cluster that is kept up; with `--cold`, every run starts its own.
"""

import argparse
import itertools
import multiprocessing
import os
import random
import runpy
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

import psutil
import xarray as xr

import sweep
import sweep.cli
from sweep.engine.store.chunks import references
from sweep.engine.store.objects import Store

PATIENCE_SECONDS = 280
FLAKY_READS = Path(__file__).with_name("flaky_reads").resolve()
PRELOADED = ["sweep.api", "sweep.cli.live", "sweep.cli.result_tables"]
PRELOADED += ["sweep.engine.runtime.driver"]
PRELOADED += ["sweep.experiments.features", "sweep.experiments.filter_banks", "xarray", "zarr"]

VICTIMS = {
    "chunk": ["[!_]*/**/c", "[!_]*/**/c.*", "_work/chunks/*", "_work/maps/*/**/*"],
    "block": ["_work/blocks/*/*"],
    "pack": ["_work/packs/*/*"],
    "metadata": ["zarr.json", "[!_]*/**/zarr.json"],
    "record": ["_work/results/*", "_work/wanted/*"],
}


def run_command(arguments, folder, home):
    os.setsid()
    os.chdir(folder)
    os.environ.update(TMPDIR=str(folder), XDG_STATE_HOME=str(home), PYTHONPATH=str(FLAKY_READS))
    runpy.run_path(FLAKY_READS / "sitecustomize.py", run_name="sitecustomize")
    with (folder / "output").open("w") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    # A shell's background jobs ignore Ctrl-C.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    (folder / "started").touch()
    sys.argv = ["sweep", *map(str, arguments)]
    sweep.cli.main()


class Trial:
    """One store, and the processes that work on it. They all run in its folder.

    `kept` is the trial whose folder has a cluster that is kept up.
    """

    def __init__(self, folder, pipeline, rng, kept=None):
        self.folder, self.pipeline, self.rng, self.kept = folder, pipeline, rng, kept
        self.disk = folder / "disk"
        self.store = self.disk / "store.zarr"
        self.disk.mkdir(parents=True)
        self.spoilt = None

    def start(self, *arguments, cold=False):
        self.cluster = self if cold or not self.kept else self.kept
        profile = self.cluster.folder / "local.yaml"
        where = ("--workers", 2) if self.cluster is self else ("--cluster", profile)
        arguments = arguments or ("run", self.pipeline, "--store", self.store, *where)
        forks = multiprocessing.get_context("forkserver")
        forks.set_forkserver_preload(PRELOADED)
        (started := self.folder / "started").unlink(missing_ok=True)
        self.process = forks.Process(
            target=run_command, args=(arguments, self.folder, self.cluster.folder)
        )
        self.process.start()
        self.wait_for(started.exists)

    def wait(self):
        self.process.join(PATIENCE_SECONDS)
        self.output = (self.folder / "output").read_text()
        assert not self.process.is_alive(), f"it hangs: {self.output}"
        return self.process.exitcode

    def finish(self):
        """Wait for the command and all that it started. Returns its exit status."""
        code = self.wait()
        assert "Traceback" not in self.output, self.output
        if code > 0:
            assert "Error: " in self.output or "Interrupted." in self.output, self.output
        deadline = time.monotonic() + 30
        while left := self.processes():
            assert time.monotonic() < deadline, f"left behind: {[p.info for p in left]}"
            time.sleep(0.1)
        return code

    def command(self, *arguments):
        self.start(*arguments)
        return self.finish()

    def processes(self):
        found = psutil.process_iter(["cwd", "cmdline", "ppid"])
        return [process for process in found if process.info["cwd"] == str(self.folder)]

    def schedulers(self):
        return [p for p in self.processes() if "sweep.clusters.daemon.main" in p.info["cmdline"]]

    def workers(self):
        """They are forked from a server under the daemon, and keep that server's command."""
        members = self.cluster.processes()
        family = {p.pid: p for p in members if "sweep.clusters.preload" in str(p.info)}
        return [p for p in family.values() if p.info["ppid"] in family]

    def wait_for(self, find):
        """What `find` gives once it gives anything; nothing if the run ends first."""
        while self.process.is_alive():
            with suppress(FileNotFoundError):
                if found := find():
                    return found
            time.sleep(0.02)
        return None

    def files(self, *kinds):
        patterns = (pattern for kind in kinds for pattern in VICTIMS[kind])
        return sorted(path for p in patterns for path in self.store.glob(p) if path.is_file())

    def answers(self):
        """Each result that can be read."""
        found = {}
        with suppress(sweep.SweepError):
            results = sweep.open(self.store)
            for name in results:
                with suppress(sweep.SweepError):
                    found[name] = results.tree(name).load()
        return found


def kill(trial, find):
    """Returns whether the fault struck, as every fault does."""
    if found := trial.wait_for(lambda: find(trial)):
        with suppress(psutil.NoSuchProcess):
            trial.rng.choice(found).kill()
    return bool(found)


def kill_all(trial):
    for process in (found := trial.processes()):
        with suppress(psutil.NoSuchProcess):
            process.kill()
    return bool(found)


def signal_client(trial, number):
    if is_running := trial.process.is_alive():
        os.killpg(trial.process.pid, number)
    return is_running


def cut_off_worker(trial):
    if found := trial.wait_for(trial.workers):
        worker = trial.rng.choice(found)
        with suppress(psutil.NoSuchProcess):
            worker.suspend()
            time.sleep(trial.rng.uniform(1, 8))
            worker.resume()
    return bool(found)


def pause_all(trial):
    """As when a laptop sleeps. The processes wake in any order."""
    is_running, found = trial.process.is_alive(), trial.processes()
    for process in found:
        with suppress(psutil.NoSuchProcess):
            process.suspend()
    time.sleep(trial.rng.uniform(61, 70) * is_running)
    for process in trial.rng.sample(found, len(found)):
        with suppress(psutil.NoSuchProcess):
            process.resume()
        time.sleep(trial.rng.uniform(0, 0.3))
    return is_running


def fail_reads(trial):
    (failures := trial.folder / "flaky").touch()
    trial.wait()
    count = failures.stat().st_size
    failures.unlink()
    return count > 0


def fill_up(path):
    with path.open("wb", buffering=0) as ballast, suppress(OSError):
        while True:
            ballast.write(bytes(2**20))


def fill_disk(trial):
    is_running = trial.process.is_alive()
    fill_up(trial.disk / "ballast")
    if trial.wait():
        assert "disk" in trial.output.splitlines()[-1], trial.output
    (trial.disk / "ballast").unlink()
    return is_running


def spoil(trial, kind, how):
    path = trial.rng.choice(trial.wait_for(lambda: trial.files(kind)) or trial.files(kind))
    data = bytearray(path.read_bytes())
    place = trial.rng.randrange(len(data))
    if how == "deleted":
        path.unlink()
    else:
        data[place] ^= 1 << trial.rng.randrange(8)
        path.write_bytes(data[:place] if how == "truncated" else data)
    trial.spoilt = path
    return True


CLUSTER_FAULTS = {
    "scheduler killed": partial(kill, find=Trial.schedulers),
    "client killed": partial(signal_client, number=signal.SIGKILL),
    "everything killed": kill_all,
    "Ctrl-C": partial(signal_client, number=signal.SIGINT),
    "SIGTERM": partial(signal_client, number=signal.SIGTERM),
    "everything paused": pause_all,
}
#: These must not even end the run.
HARMLESS = "worker killed", "worker cut off", "everything paused", "reads fail"
FAULTS = {
    **CLUSTER_FAULTS,
    "worker killed": partial(kill, find=Trial.workers),
    "worker cut off": cut_off_worker,
    "reads fail": fail_reads,
    "disk full": fill_disk,
    **{
        f"{kind} {how}": partial(spoil, kind=kind, how=how)
        for kind in VICTIMS
        for how in ("deleted", "truncated", "bit-flipped")
    },
}


@contextmanager
def small_disk(folder, size):
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def can_mount():
    with (
        suppress(OSError, subprocess.SubprocessError),
        tempfile.TemporaryDirectory() as folder,
        small_disk(folder, 4096),
    ):
        return True
    return False


def draw_moment(trial, objects):
    """Wait for a random stage of the run, and name it."""
    count = trial.rng.randint(1, objects)
    computing = f"at object {count}", lambda: len(trial.files("block", "pack")) >= count
    name, has_come = trial.rng.choice(
        [
            ("as the store is made", trial.store.exists),
            ("before the driver starts", lambda: any(trial.store.glob("_work/wanted/*"))),
            *[computing] * 3,
            ("while assembling", lambda: any(trial.store.glob("_work/staging/*"))),
            ("while publishing", lambda: any(trial.store.glob("_work/results/*"))),
        ]
    )
    delay = trial.rng.choice([0, trial.rng.uniform(0, 0.1)])
    trial.wait_for(has_come)
    time.sleep(delay)
    return name


def assert_right(trial, reference, *, whole):
    answers = trial.answers()
    for name, tree in answers.items():
        xr.testing.assert_equal(tree, reference[name])
    assert not whole or answers.keys() == reference.keys(), f"only {list(answers)} can be read"


def resume(trial):
    """Run again, and check that nothing that was finished is computed twice."""
    finished = {path: path.stat().st_mtime_ns for path in trial.files("block", "pack")}
    planned = {key for task in sweep.plan(trial.pipeline, trial.store).tasks for key in task.keys}
    assert not trial.command(), trial.output
    store = Store.at(trial.store)
    for path, then in finished.items():
        if path.stat().st_mtime_ns != then:
            # Once a block's values lie in chunks, it is replaced by a note of where.
            value = store.load(path.relative_to(trial.store).as_posix())
            is_note = references(value) and "rows" in value and path.name not in planned
            assert is_note, f"computed again: {path}"


def strike(trial, fault, reference, objects):
    """How the fault ended, and when it came; None if the run was over by then."""
    trial.start(cold=fault in CLUSTER_FAULTS)
    moment = draw_moment(trial, objects)
    has_struck = FAULTS[fault](trial)
    code = trial.finish()
    is_whole = not code and not trial.spoilt
    assert_right(trial, reference, whole=is_whole)
    if fault in HARMLESS:
        assert not code, trial.output

    outcome = "resumed" if code else "unharmed"
    if trial.spoilt and trial.command("verify", trial.store):
        assert trial.spoilt.relative_to(trial.store).as_posix() in trial.output, trial.output
        assert_right(trial, reference, whole=False)
        outcome = "repaired"
    if outcome != "unharmed":
        resume(trial)
    assert_right(trial, reference, whole=True)
    assert not sweep.verify(trial.store)
    return (outcome, moment) if has_struck else None


@contextmanager
def kept_cluster(folder):
    kept = Trial(folder, None, None)
    (folder / "local.yaml").write_text("{kind: local, workers: 2}")
    try:
        kept.start("cluster", "up", "local.yaml")
        assert not kept.wait(), kept.output
        yield kept
    finally:
        kill_all(kept)


def play(hand, seed, pipeline, cold):
    """Strike with each numbered fault in turn, and count the outcomes."""
    tally = Counter()
    with (
        tempfile.TemporaryDirectory() as scratch,
        nullcontext() if cold else kept_cluster(Path(scratch, "kept").resolve()) as kept,
    ):
        calm = Trial(Path(scratch, "calm").resolve(), pipeline, None, kept)
        assert not calm.command(), calm.output
        reference, objects = calm.answers(), len(calm.files("block", "pack"))
        room = 3 * sum(path.stat().st_size for path in calm.store.rglob("*")) + 2**24
        for number, fault in hand:
            for attempt in itertools.count():
                with tempfile.TemporaryDirectory(dir=scratch) as folder:
                    rng = random.Random(f"{seed} {number} {attempt}")
                    trial = Trial(Path(folder).resolve(), pipeline, rng, kept)
                    with small_disk(trial.disk, room) if fault == "disk full" else nullcontext():
                        try:
                            ending = strike(trial, fault, reference, objects)
                        except Exception:
                            ending = "WRONG", traceback.format_exc()
                        finally:
                            kill_all(trial)
                if ending:
                    break
            print(f"{number:3} {fault}, {ending[1]}: {ending[0]}", flush=True)
            tally[fault, ending[0]] += 1
    return tally


def draw_faults(count, seed, pipeline, faults=tuple(FAULTS), *, jobs=1, cold=False):
    """Strike `count` times, and count the outcomes by fault."""
    if "disk full" in faults and not can_mount():
        print("Skipping `disk full`: mounting a tmpfs needs root.")
        faults = [fault for fault in faults if fault != "disk full"]
    # Like cards from a deck, so that every kind comes up. Faults of processes get a second deal.
    rng = random.Random(seed)
    decks = itertools.cycle([faults, [f for f in faults if f.split()[0] not in VICTIMS]])
    shuffled = (fault for deck in decks for fault in rng.sample(deck, len(deck)))
    # Sorted, so that each job gets its share of the long pauses.
    hand = sorted(enumerate(itertools.islice(shuffled, count), 1), key=lambda card: card[1])
    job = partial(play, seed=seed, pipeline=pipeline, cold=cold)
    if jobs == 1:
        return job(hand)
    with ProcessPoolExecutor(jobs) as pool:
        return sum(pool.map(job, [hand[index::jobs] for index in range(jobs)]), Counter())


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("count", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--pipeline", default=Path(__file__).with_name("small.yaml"), type=Path)
    parser.add_argument("--fault", action="append", choices=FAULTS, help="only these")
    parser.add_argument("--jobs", type=int, default=1, help="faults at a time, as many only wait")
    parser.add_argument("--cold", action="store_true", help="start a cluster for every run")
    options = parser.parse_args()
    pipeline = options.pipeline.resolve() if options.pipeline.exists() else options.pipeline
    faults = options.fault or list(FAULTS)
    tally = draw_faults(
        options.count, options.seed, pipeline, faults, jobs=options.jobs, cold=options.cold
    )
    print()
    for (fault, outcome), times in sorted(tally.items()):
        print(f"{fault:22} {outcome:9} {times}")
    sys.exit(any(outcome == "WRONG" for _, outcome in tally))


if __name__ == "__main__":
    main()
