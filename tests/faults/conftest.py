import pytest
from click.testing import CliRunner
from engine.conftest import bench as bench

from sweep.cli import sweep as group


@pytest.fixture
def command():
    """Runs a command in this process. Gives its output, and the error that it ended in."""

    def invoke(*arguments):
        result = CliRunner().invoke(group, list(map(str, arguments)))
        return result.output, result.exception

    return invoke
