import signal

import pytest


@pytest.fixture(autouse=True)
def _with_ctrl_c():
    """A job in the background starts with it ignored."""
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, usual)
