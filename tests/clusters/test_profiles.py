import json
import subprocess
import sys

import psutil
import pytest
from click.testing import CliRunner

import sweep
from sweep import bundled, cli, clusters
from sweep.clusters import batch, machine, profiles, scheduler_job, tls
from sweep.clusters.daemon.state import ClusterDir
from sweep.engine.spec.documents import parse_yaml
from sweep.errors import ClusterError, SpecError

SSH = {"kind": "ssh", "hosts": ["a", "b"], "workers": 3, "memory": "2GB"}
SLURM = {"kind": "slurm", "workers": 4, "memory": "1GB", "max_jobs": 5, "walltime": "01:00:00"}
PODS = {"kind": "kubernetes", "image": "rfsweep:1", "workers": 7, "memory": "1GiB"}


@pytest.mark.parametrize("kind", profiles.KINDS)
def test_init_writes_a_valid_profile_that_shows_every_key(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert CliRunner().invoke(cli.sweep, ["init", kind]).exit_code == 0
    assert profiles.find(kind).source == str(tmp_path / f"{kind}.yaml")

    keys = set(profiles.KINDS[kind].model_fields) - (
        {"scheduler_walltime", "scheduler_directives"} if kind == "pbs" else set()
    )
    starts = (*(f"# {key}:" for key in keys), "#   - ")
    lines = bundled.cluster_files()[kind].read_text().splitlines()
    document = parse_yaml("\n".join(s[2:] if s.startswith(starts) else s for s in lines), kind)
    assert set(document) == keys
    profiles.parse(document, kind)


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"sweeps": {}}, "kind: is required"),
        ([], "kind: is required"),
        ({"kind": "slrum"}, "Did you mean 'slurm'"),
        (SLURM | {"wall_time": "1"}, "wall_time: unknown key. Did you mean 'walltime'"),
        (SLURM | {"walltime": 3600}, "walltime: should be HOURS:MM:SS"),
        (SLURM | {"walltime": "0:00:00"}, "walltime: should be above zero"),
        (SLURM | {"memory": 4}, "memory: should be 200MB or more, with its unit"),
        (SLURM | {"memory": None}, "memory: should be 200MB"),
        (SLURM | {"memory": "lots"}, "memory: should be 200MB"),
        (SLURM | {"workers": 0}, "workers: should be greater"),
        (SLURM | {"min_jobs": 6}, "min_jobs: is more than max_jobs"),
        (SLURM | {"queue": "a\ntouch b"}, "queue: should be one word"),
        (SLURM | {"directives": ["--qos=a\ntouch b"]}, "directives: should be one line"),
        (SLURM | {"directives": ["--clusters=a,b"]}, "directives: --clusters should name one"),
        (SLURM | {"kind": "pbs", "scheduler_walltime": "1:00:00"}, "only on SLURM"),
        (SLURM | {"scheduler_directives": ["-p cpu"]}, "Set scheduler_walltime too"),
        (SLURM | {"setup": ["export AWS_SECRET_ACCESS_KEY=hunter2"]}, "setup: holds a secret"),
        (SSH | {"hosts": ["-oProxyCommand=id"]}, "hosts: should be one word"),
        (SSH | {"hosts": []}, "hosts: list should have at least 1"),
        ({"kind": "existing", "address": "tls://a:1"}, "certificate"),
        ({"kind": "existing", "address": "tcp://a:1", "certificate": "b"}, "tls://"),
    ],
)
def test_a_bad_profile_is_refused_in_one_line(document, message):
    with pytest.raises(SpecError, match=message) as caught:
        profiles.parse(document, "lab.yaml")
    assert str(caught.value).startswith("lab.yaml: ")
    assert "\n" not in str(caught.value)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cluster": "slurm"}, "sweep init slurm"),
        ({"cluster": "lab.yaml"}, "no such cluster profile"),
        ({"cluster": "tls://127.0.0.1:1"}, "sweep init existing"),
        ({"performance_report": "absent/report.html"}, "cannot write a file there"),
        ({"performance_report": "report.html", "detach": True}, "do not detach"),
    ],
)
def test_a_bad_choice_is_refused_before_anything_is_written(
    options, message, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SpecError, match=message):
        sweep.run("demo", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        (SSH, (6, 2 * 10**9)),
        (SLURM, (20, 10**9)),
        (PODS, (7, 2**30)),
        ({"kind": "local", "workers": 3, "memory": "1GB"}, (3, 10**9)),
    ],
)
def test_capacity_of_a_profile(document, expected, tmp_path):
    (path := tmp_path / "lab.yaml").write_text(json.dumps(document))
    assert clusters.capacity(path, None) == expected


def test_capacity_of_a_running_scheduler(client):
    limit = client.cluster.workers[0].memory_manager.memory_limit
    assert clusters.capacity(client, None) == (2, limit)
    assert clusters.capacity(client.scheduler.address, None) == (2, limit)


@pytest.mark.parametrize(
    ("group", "limits", "expected"),
    [
        ("0::/job/step", {"job/memory.max": "3000", "job/step/memory.max": "max"}, 3000),
        ("0::/", {"memory.max": "2000"}, 2000),
        ("4:memory:/job\n1:cpu:/", {"memory/job/memory.limit_in_bytes": "1000"}, 1000),
        ("0::/job", {"other/memory.max": "1000"}, psutil.virtual_memory().total),
    ],
)
def test_memory_is_the_tightest_limit_around_this_process(group, limits, expected, tmp_path):
    files = {f"sys/fs/cgroup/{name}": text for name, text in limits.items()}
    for name, text in (files | {"proc/self/cgroup": group}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert machine.memory_bytes(tmp_path) == expected


def test_a_small_memory_gets_one_worker(monkeypatch):
    monkeypatch.setattr(machine, "memory_bytes", lambda: 2 * 10**9)
    assert clusters.default_workers() == 1


def test_a_certificate_is_private_and_a_wrong_file_is_named(tmp_path):
    tls.write_certificate(path := tmp_path / "cluster.pem")
    assert path.stat().st_mode & 0o777 == 0o600
    assert tls.security(str(path)).require_encryption
    path.write_text(path.read_text().partition("-----BEGIN PRIVATE")[0])
    with pytest.raises(ClusterError, match=r"cluster\.pem: not a certificate and its key"):
        tls.security(str(path))


@pytest.mark.parametrize("kind", ["slurm", "pbs"])
def test_paths_in_a_job_script_stay_text(kind, tmp_path):
    odd = tmp_path / "a b'c\"$(touch ran);%s"
    odd.mkdir()
    python = odd / "python"
    python.write_text(f"#!{sys.executable}\nimport json, sys; print(json.dumps(sys.argv[1:]))")
    python.chmod(0o755)
    profile = profiles.parse(SLURM | {"kind": kind, "python": str(python)}, "lab.yaml")
    directory = ClusterDir(odd)
    job = batch.job_class(profile)("tls://a:1", "name", **batch.job_options(profile, directory))
    number = {f"{'SLURM_JOB_ID' if kind == 'slurm' else 'PBS_JOBID'}": "7"}
    subprocess.run(["/bin/bash"], input=job.job_script().encode(), cwd=tmp_path, env=number)

    arguments = json.loads(directory.last_log_line("job-7"))
    assert f"--certificate={odd}/cluster.pem" in arguments
    assert "--lifetime=3300" in arguments
    assert list(tmp_path.iterdir()) == [odd]


@pytest.mark.parametrize(
    ("keys", "workers", "scheduler"),
    [
        ({}, ["--mem=4G"], ["--mem=4G"]),
        ({"skip_directives": ["--mem"]}, [], []),
        ({"directives": ["--mem-per-cpu=2G"]}, ["--mem-per-cpu=2G"], ["--mem-per-cpu=4G"]),
        (
            {"directives": ["--gres gpu:1 --qos=low", "--mem-per-gpu 9G"]},
            ["--gres gpu:1 --qos=low", "--mem-per-gpu 9G"],
            ["--qos=low", "--mem-per-cpu=4G"],
        ),
        (
            {"directives": ["-G2", "--gpus-per-node=2"], "scheduler_directives": ["-p cpu"]},
            ["--mem=4G", "-G2", "--gpus-per-node=2"],
            ["--mem=4G", "-p cpu"],
        ),
    ],
)
def test_memory_is_requested_once_and_a_scheduler_takes_no_gpu(keys, workers, scheduler, tmp_path):
    def requests(script):
        always = "-J", "-n", "-t", "--cpus-per-task", "--output"
        lines = [line[8:] for line in script.splitlines() if line.startswith("#SBATCH ")]
        return [line for line in lines if not line.startswith(always)]

    profile = profiles.parse(SLURM | keys | {"scheduler_walltime": "1:00:00"}, "lab.yaml")
    directory = ClusterDir(tmp_path)
    job = batch.job_class(profile)(**batch.job_options(profile, directory))
    assert requests(job.job_header) == workers
    assert requests(scheduler_job.scheduler_script(profile, directory, "name")) == scheduler
