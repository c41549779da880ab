"""Result frames as CSV text."""

import pandas as pd


def write_csv(frame: pd.DataFrame) -> str:
    """The frame as CSV, index first."""
    return frame.to_csv(lineterminator="\n")
