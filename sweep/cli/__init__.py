"""The `sweep` command. Each subcommand imports what it needs when it runs, so help is instant."""

import gc
import io
import signal
import sys

import click

from sweep.cli import (
    catalogue,
    clustering,
    effects,
    exporting,
    extracting,
    predicting,
    results,
    running,
    upkeep,
)
from sweep.errors import SweepError


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="rfsweep")
def sweep() -> None:
    """Sweep receptive-field models of recognition. Try `sweep run demo`."""


for module in (running, results, exporting, effects, extracting, predicting, catalogue, upkeep):
    for command in vars(module).values():
        if isinstance(command, click.Command):
            sweep.add_command(command)
sweep.add_command(clustering.cluster)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # Windows pipes in cp1252, which lacks σ and ′.
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    # Imports and plans make many objects and little garbage, so collect less often.
    gc.set_threshold(100_000, 20, 20)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(sweep.main(prog_name="sweep", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except (click.Abort, KeyboardInterrupt):
        kept = " Finished work is kept; the same command resumes." * (sys.argv[1:2] == ["run"])
        click.echo(f"Interrupted.{kept}", err=True)
        sys.exit(130)
    except (SweepError, OSError) as error:
        from sweep.report.text import printable

        click.echo(f"Error: {printable(error)}", err=True)
        sys.exit(1)
    finally:
        gc.freeze()  # Or Python goes through every object once more as it exits.
