"""Checks a file's candles, and lines its assets up on one timeline."""

import functools
from pathlib import Path

import numpy as np
import pandas as pd

from impala.environments.exchange.candle_table import read_table, refuse_rows
from impala.environments.exchange.market import FEATURES, Market
from impala.errors import UserError

_GAP = 1.5  # Times the usual spacing, which months and rounded times only come near.


def read_candles(path: Path) -> Market:
    return _read_version(path, path.stat().st_mtime_ns if path.exists() else 0)


@functools.lru_cache(maxsize=1)  # A worker's environments share it.
def _read_version(path: Path, modified: int) -> Market:
    table = read_table(path)
    for name in FEATURES:
        refuse_rows(path, table[name], table[name] <= 0, "A price must be above 0")
    refuse_rows(path, table["volume"], table["volume"] < 0, "A volume cannot be negative")
    assets = {name: _oldest_first(path, name, rows) for name, rows in table.groupby("asset")}
    (first, timeline), *others = assets.items()
    for name, rows in others:
        if not np.array_equal(rows["seconds"], timeline["seconds"]):
            raise UserError(
                f"In {path}, {first} has {_span(timeline)}, but {name} has {_span(rows)}. Give "
                "every asset the same times."
            )
    prices = np.stack([rows[list(FEATURES)].to_numpy().T for rows in assets.values()], 1)
    volumes = np.stack([rows["volume"] for rows in assets.values()])
    return Market(list(assets), np.log(prices), volumes)


def _oldest_first(path: Path, asset: str, rows: pd.DataFrame) -> pd.DataFrame:
    if len(rows) < 2:
        raise UserError(f"{path} has too few rows of {asset}: only row {rows.index[0]}. Add more.")
    steps = rows["seconds"].diff()
    usual = steps.median()
    is_newest_first = usual < 0
    if is_newest_first:
        steps, usual = -steps, -usual
    fix = f"{asset} has that time twice; keep one row, or tell assets apart in a column named asset"
    refuse_rows(path, rows["time"], steps == 0, fix)
    refuse_rows(path, rows["time"], steps < 0, f"It is out of order for {asset}; sort by time")
    fix = f"{asset} has a gap before it; fill in the missing candles, or cut the file there"
    refuse_rows(path, rows["time"], steps > _GAP * usual, fix)
    return rows[::-1] if is_newest_first else rows


def _span(rows: pd.DataFrame) -> str:
    return f"{len(rows):,} candles from {rows['time'].iloc[0]} to {rows['time'].iloc[-1]}"
