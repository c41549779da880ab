import pytest

from inverter.data import Reading, read_table


@pytest.fixture
def read(tmp_path):
    """Read text or bytes as a file."""

    def read(content, **overrides):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, Reading(**overrides))

    return read
