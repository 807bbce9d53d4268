"""Commands that keep clusters up, and the parts from which one can be built by hand."""

import os
import socket
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import click

from sweep.errors import ClusterError, SpecError, SweepError


@click.group()
def cluster() -> None:
    """Keep a cluster up for several sweeps, or build one by hand."""


@cluster.command()
@click.argument("profile")
def up(profile: str) -> None:
    """Start PROFILE's cluster, and leave it for `sweep run --cluster PROFILE`."""
    import shlex

    from sweep.clusters import profiles
    from sweep.clusters.daemon import client

    endpoint = client.keep(profiles.find(profile))
    click.echo(f"Scheduler: {endpoint.address}\nCertificate: {endpoint.certificate}")
    click.echo(f"Dashboard: {endpoint.dashboard}")
    click.echo(f"Use it with: sweep run PIPELINE --cluster {shlex.quote(profile)}")
    click.echo(f"Stop it with: sweep cluster down {shlex.quote(profile)}")


@cluster.command()
@click.argument("profile")
def down(profile: str) -> None:
    """Stop a cluster, and cancel its jobs. PROFILE may be a name from `sweep cluster list`.

    A sweep that is running there is cancelled, and keeps its finished blocks.
    """
    from sweep.clusters import profiles
    from sweep.clusters.daemon import client
    from sweep.clusters.daemon.state import ClusterDir

    directory = {directory.name: directory for directory in ClusterDir.all()}.get(profile)
    directory = directory or ClusterDir.for_keeping(profiles.find(profile))
    if not directory.path.exists():
        raise ClusterError(f"no cluster is kept up for {profile}. See `sweep cluster list`.")
    client.stop(directory)
    click.echo(f"Stopped {directory.name}.")


@cluster.command("list")
def list_() -> None:
    """List the clusters that are up, and dead clusters that `down` can clear away."""
    from sweep.cli.terminal import console
    from sweep.clusters.daemon import client
    from sweep.clusters.daemon.state import ClusterDir
    from sweep.report.text import printable

    for directory in (directories := ClusterDir.all()):
        endpoint = directory.endpoint()
        state = "up" if endpoint else "starting"
        state = state if client.manager(directory).is_alive() else "dead"
        purpose = "kept" if directory.lifetime() == "kept" else "for one run"
        facts = {"Profile": directory.profile.source, "Logs": str(directory.path)}
        if endpoint and state == "up":
            facts |= {"Scheduler": endpoint.address, "Dashboard": endpoint.dashboard}
        lines = [f"{directory.name}: {state}, {purpose}, started on {directory.machine()}"]
        lines += [f"  {name}: {value}" for name, value in facts.items()]
        console().print(printable("\n".join(lines)), soft_wrap=True)
    if not directories:
        click.echo("No cluster is up.")


@cluster.command()
@click.argument("file", type=click.Path(path_type=Path))
def certificate(file: Path) -> None:
    """Write a new certificate and key, for one cluster built by hand."""
    from sweep.clusters import tls

    if file.exists():
        raise SpecError(f"{file} is already there, and was left alone. Give another name.")
    tls.write_certificate(file)
    click.echo(f"Wrote {file}. Whoever can read it can run code on the cluster.")


_with_certificate = click.option(
    "--certificate", required=True, metavar="FILE", help="From `sweep cluster certificate`."
)


@cluster.command()
@_with_certificate
@click.option("--host", required=True, help="The address to listen at.")
@click.option("--port", type=click.IntRange(0, 65535), default=8786, show_default=True)
@click.option("--dashboard", default="127.0.0.1:8787", show_default=True, help="Its address.")
def scheduler(certificate: str, host: str, port: int, dashboard: str) -> None:
    """Run a scheduler that requires TLS, until it is interrupted."""
    from sweep.clusters import servers

    _serve(lambda: servers.run_scheduler(host, port, certificate, dashboard))


@cluster.command()
@click.argument("address")
@_with_certificate
@click.option("--nthreads", type=click.IntRange(1), help="How many workers. Default: one a core.")
@click.option("--memory-limit", metavar="SIZE", help="Shared by the workers. Default: all memory.")
@click.option("--name", help="Default: this machine's name.")
@click.option("--lifetime", type=float, help="Seconds after which to retire.")
@click.option("--death-timeout", default=60.0, help="Seconds to wait for the scheduler.")
@click.option("--local-directory", hidden=True, expose_value=False)  # dask-jobqueue may pass it.
def worker(
    address: str,
    certificate: str,
    nthreads: int | None,
    memory_limit: str | None,
    name: str | None,
    lifetime: float | None,
    death_timeout: float,
) -> None:
    """Run workers for the scheduler at ADDRESS, until it stops or they are interrupted."""
    from sweep.clusters import processes

    def work() -> None:
        processes.prepare_workers()
        from sweep.clusters import machine, profiles, servers

        count = nthreads or machine.default_workers()
        try:
            memory = profiles.to_bytes(memory_limit or machine.memory_bytes())
        except ValueError as error:
            raise SpecError(f"--memory-limit: {error}") from None
        servers.run_workers(
            address,
            certificate,
            name=name or f"{socket.gethostname()}-{os.getpid()}",
            count=count,
            memory=memory // count,
            timeout=death_timeout,
            lifetime=lifetime,
        )

    _serve(work)


def _serve(work: Callable[[], None]) -> NoReturn:
    from sweep.clusters import processes

    try:
        work()
    except SweepError as error:
        processes.end_children()  # So that the error is the last line of the log.
        click.echo(f"Error: {error}", err=True)
        processes.exit_now(1)
    processes.exit_now()
