import re

import pytest

from inverter import InverterError
from inverter.data.split import parse_split, split_for_training, split_rows


def test_the_published_protocol_has_2785_test_windows():
    split = split_for_training("8640,2880,2880", 17420, 96, 96)
    assert split.origins("train", 96, 96) == range(96, 8545)
    assert split.origins("test", 96, 96) == range(11520, 11520 + 2785)


def test_fractions_round_as_published():
    assert split_rows("0.7,0.1,0.2", 7588) == (5311, 760, 1517)
    assert split_rows((0.7, 0.1, 0.2), 90) == (63, 9, 18)


@pytest.mark.parametrize("spec", ["0.7,0.3", "0.7,0.2,0.2", "a,b,c", "-1,1,1", "nan,1,1", "100,0.1,0.2", 0.7])
def test_a_bad_split_is_quoted(spec):
    with pytest.raises(InverterError, match=re.escape(repr(spec))):
        parse_split(spec)


@pytest.mark.parametrize(("lookback", "horizon"), [(96, 96), (96, 7), (5, 1), (700, 13)])
def test_the_rows_said_to_be_needed_are_enough(lookback, horizon):
    with pytest.raises(InverterError, match=r"the data has 3\.") as error:
        split_for_training("0.7,0.1,0.2", 3, lookback, horizon)
    needed = int(re.search(r"need (\d+) rows", str(error.value))[1])
    for rows in range(needed, needed + 30):
        assert split_for_training("0.7,0.1,0.2", rows, lookback, horizon).validation >= horizon


def test_percentages_are_not_taken_for_row_counts():
    with pytest.raises(InverterError, match=r"0\.7,0\.1,0\.2"):
        split_rows("70,10,20", 5000)
