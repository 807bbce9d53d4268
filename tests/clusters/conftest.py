"""Users at work: on this machine, and on test hosts that exist only in namespaces of their own."""

import json
import os
import pickle
import re
import shlex
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import xarray as xr

import sweep

TOY = Path(__file__).parents[1] / "toy.py"
SWEEP = sys.executable, "-m", "sweep"
PATIENCE_SECONDS = 120


class User:
    """Runs commands in a folder, with a home of its own and no real credentials."""

    prefix = ()

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(exist_ok=True)
        self.env = {
            "PATH": f"{folder}/bin:{os.environ['PATH']}:/usr/sbin",
            "HOME": str(folder),
            "AWS_EC2_METADATA_DISABLED": "true",
            "OMP_NUM_THREADS": "1",
        }
        self._started = []

    def start(self, *command, log="log", **env):
        with (self.folder / log).open("ab") as output:
            process = subprocess.Popen(
                [*self.prefix, *map(str, command)],
                cwd=self.folder,
                env=self.env | env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        self._started.append(process)
        return process

    def start_sweep(self, *arguments, **options):
        return self.start(*SWEEP, *arguments, **options)

    def run(self, *command, fails=False):
        """All that a command printed."""
        log = f"command-{len(self._started)}.log"
        process = self.start(*command, log=log)
        with suppress(subprocess.TimeoutExpired):
            process.wait(PATIENCE_SECONDS)
        output, code = (self.folder / log).read_text(), process.returncode
        if code is None or bool(code) != fails:
            logs = self._logs(".local/**/*.log")
            pytest.fail(f"{command} ended with {code}:\n{output}\n{logs}", pytrace=False)
        return output

    def _logs(self, pattern):
        return "\n".join(f"{path}:\n{path.read_text()}" for path in self.folder.glob(pattern))

    @staticmethod
    def site(printed):
        """The dashboard's address in a command's output, up to and including its secret."""
        return (found := re.search(r"http://[\d.:]+/\w+(?=/status)", printed)) and found[0]

    def sweep(self, *arguments):
        return self.run(*SWEEP, *arguments)

    def refusal(self, *arguments):
        output = self.run(*SWEEP, *arguments, fails=True)
        assert "Traceback" not in output
        return output.splitlines()[-1]

    def write(self, name, **document):
        (self.folder / name).write_text(json.dumps(document, default=str))
        return name

    def program(self, name, script):
        path = self.folder / "bin" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(script)
        path.chmod(0o755)
        return path

    def toy(self, xs=(1, 2, 3), **params):
        """Write a pipeline of the user's own experiment, and return its name."""
        (trace := self.folder / "trace").mkdir(exist_ok=True)
        shutil.copy(TOY, self.folder)
        spec = {"experiment": "toy.py", "params": {"trace": trace, **params}, "grid": {"x": xs}}
        return self.write("toy.yaml", sweeps={"toy": spec})

    def gated_toy(self):
        """A pipeline whose stages wait for as long as the file `gate` is there."""
        name, source = self.toy(), self.folder / "toy.py"
        (gate := self.folder / "gate").touch()
        waiting = f"    while Path({str(gate)!r}).exists():\n        time.sleep(0.05)\n"
        source.write_text(source.read_text().replace("    time.sleep(pause)\n", waiting))
        return name

    def log(self):
        return (self.folder / "log").read_text()

    def calls(self, stage):
        return len(list((self.folder / "trace").glob(f"{stage}.*")))

    def cluster_dirs(self):
        return sorted(self.folder.glob(".local/state/rfsweep/clusters/*"))

    def processes(self):
        """Those of ours that this user's commands started."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if self._owns(process) and process.status() != "zombie":
                    found.append(process)
        return found

    def wait_for(self, condition):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (value := condition()):
            assert time.monotonic() < deadline, self._logs("**/*log")
            time.sleep(0.1)
        return value

    def wait_until_all_is_gone(self):
        self.wait_for(lambda: not (self.processes() or self.cluster_dirs()))

    def close(self):
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        for process in self._started:
            process.kill()
            process.wait()

    def _owns(self, process):
        return process.environ().get("HOME") == str(self.folder)


class Host(User):
    """A machine with its own network, name, mounts and processes, which all end with it."""

    def __init__(self, folder, name, address, hosts):
        super().__init__(folder)
        self.name, self.address = name, address
        boot = (
            f"hostname {name} && mount --bind {shlex.quote(str(hosts))} /etc/hosts && "
            "mount -t tmpfs tmpfs /run && mount -t tmpfs tmpfs /dev/shm && "
            "ip link set lo up && echo up && cat; exit"
        )
        spaces = "--net", "--uts", "--mount", "--pid"
        self._machine = subprocess.Popen(
            ["unshare", *spaces, "--kill-child", "--mount-proc", "bash", "-c", boot],
            env={"PATH": self.env["PATH"]},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        if not self._machine.stdout.readline():
            pytest.skip("namespaces cannot be made here")
        self.pid = psutil.Process(self._machine.pid).children()[0].pid
        self.prefix = "nsenter", f"--target={self.pid}", *spaces, "env", f"--chdir={folder}"

    def hide(self, folder):
        self.run("mount", "-t", "tmpfs", "tmpfs", folder)

    def kill(self, process):
        """`kill -9` a command, and not only the `nsenter` that waits for it."""
        psutil.Process(process.pid).children()[0].kill()

    def listening(self):
        """The address of each listening socket."""
        return [line.split()[3] for line in self.run("ss", "-Hltn").splitlines()]

    def fetch(self, store):
        """A store's results, as this host reads them."""
        script = (
            "import pickle, sys, sweep; found = sweep.open(sys.argv[1]);"
            "pickle.dump({name: found[name].load() for name in found}, open('fetched', 'wb'))"
        )
        self.run(sys.executable, "-c", script, store)
        return pickle.loads((self.folder / "fetched").read_bytes())

    def close(self):
        self._machine.communicate()
        for process in self._started:
            process.wait()

    def _owns(self, process):
        spaces = (Path(f"/proc/{pid}/ns/pid") for pid in (process.pid, self.pid))
        with suppress(OSError):
            return "python" in process.name() and len({path.readlink() for path in spaces}) == 1
        return False


@pytest.fixture
def user(tmp_path):
    user = User(tmp_path / "user")
    yield user
    user.close()


@pytest.fixture
def lab(tmp_path):
    """Makes named hosts, joined by a switch in the first, with no route to anywhere else."""
    made = []

    def make(*names, needs=()):
        if os.geteuid():
            pytest.skip("test hosts need root")
        for program in ("ip", "ss", "unshare", "nsenter", *needs):
            if not shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin"):
                pytest.skip(f"{program} is not installed; see .ci/packages.txt")
        addresses = {name: f"10.99.0.{number}" for number, name in enumerate(names, 1)}
        lines = ["127.0.0.1 localhost", *(f"{ip} {name}" for name, ip in addresses.items())]
        (hosts := tmp_path / "hosts").write_text("\n".join(lines) + "\n")
        made.extend(Host(tmp_path / name, name, addresses[name], hosts) for name in names)
        made[0].run("ip", "link", "add", "switch", "up", "type", "bridge")
        for host in made:
            port = f"to-{host.name}"
            cable = "type", "veth", "peer", "name", "eth0", "netns", str(host.pid)
            network = "nsenter", f"--target={made[0].pid}", "--net"
            command = *network, "ip", "link", "add", port, "up", "master", "switch", *cable
            subprocess.run(command, env=host.env, check=True)
            host.run("sh", "-c", f"ip address add {host.address}/24 dev eth0; ip link set eth0 up")
        return made

    yield make
    for host in made:
        host.close()


@pytest.fixture
def assert_as_local(client, tmp_path):
    """Checks results against those of the same pipeline on the tests' own local cluster."""

    def check(results, pipeline):
        local = sweep.run(pipeline, tmp_path / "local.zarr", client=client, progress=False)
        assert list(results) == list(local)
        for name in local:
            assert local[name].data_vars
            xr.testing.assert_equal(results[name], local[name])

    return check
