import pytest

from streamgd.core.messages import command_line


@pytest.fixture(autouse=True)
def flags():
    """These tests read messages as the command words them."""
    with command_line():
        yield
