import pytest

from inverter.cli import main

FAULTY = "tests.testing.faulty"


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("naive --strict --dim 12 --heads 3 --counts 2 7", 0, "Runs on 2, 7, 13 tokens."),
        (f"{FAULTY}:detached_keys --dim 8 --counts 3", 0, "width 8"),
        (f"{FAULTY}:detached_keys --dim 8 --counts 3 --strict", 1, "The gradient of k is 100% off"),
        (f"{FAULTY}:Layer --call {FAULTY}:summed_so_far --counts 3", 1, "is causal"),
        ("naive --counts 0", 2, "each of --counts must be"),
        ("naive --dim 0", 2, "--dim must be"),
        ("naive --dim 10 --heads 4", 2, "multiple of heads"),
    ],
)
def test_the_flags_reach_the_checks_and_set_the_status(line, status, words, capsys):
    try:
        main(["check", *line.split()])
    except SystemExit as stop:
        assert stop.code == status
    else:
        assert status == 0
    assert words in "".join(capsys.readouterr())
