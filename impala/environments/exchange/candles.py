"""Reads and checks a CSV file of candles, as exchanges and spreadsheets write it."""

import csv
import functools
import io
import re
from collections.abc import Sequence
from pathlib import Path

import charset_normalizer
import numpy as np
import pandas as pd

from impala.environments.exchange.market import FEATURES, Market
from impala.errors import UserError

_GAP = 1.5  # Times the usual spacing, which months and rounded times only come near.
_HOUR, _DAY = 3600, 24 * 3600
_LONGEST_CLOSURE = 14 * _DAY  # Holidays last up to eleven days.
_SLACK = 1.01  # Vendors' highs and lows often miss the close by a little.
MAX_FILE_BYTES = 128 * 2**20
NUMBERS = ("open", "high", "low", "close", "volume")

# Left to choose among all, the detector takes some UTF-8 for Korean or Cyrillic.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "cp1252"]
_TITLE_LINES = 50
# Patterns for a heading without its case, spaces and units. An earlier one wins.
_HEADINGS = {
    "time": (
        "(open|start)time",
        "(unix)?timestamp(ms)?|unix|ts",
        "datetime",
        "(gmt|utc|local)?time(utc)?|t",
        "date(utc)?",
    ),
    "asset": ("asset|symbol|ticker|pair|market|instrument|coin",),
    **{name: (f"{name}(price)?|{name[0]}",) for name in NUMBERS[:-1]},
    "volume": ("volume|vol|v", "(base)?volume.*"),
}
_OPTIONAL = ("asset", "date")


def read_candles(path: Path, checks_prices: bool = True) -> Market:
    """`checks_prices` is the setting `check_candles`."""
    return _read_version(path, path.stat().st_mtime_ns if path.exists() else 0, checks_prices)


@functools.lru_cache(maxsize=1)  # A worker's environments share it.
def _read_version(path: Path, modified: int, checks_prices: bool) -> Market:
    table = _read_table(path, checks_prices)
    for name in FEATURES:
        _refuse_rows(path, table[name], table[name] <= 0, "A price must be above 0")
    if checks_prices:
        high, low, close = table["high"], table["low"], table["close"]
        fix = (
            "It is {} the close; check the order of the columns and the marks in the numbers, or "
            "pass --check_candles=false"
        )
        _refuse_rows(path, high, _SLACK * high < close, fix.format("below"))
        _refuse_rows(path, low, low > _SLACK * close, fix.format("above"))
    _refuse_rows(path, table["volume"], table["volume"] < 0, "A volume cannot be negative")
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
    _refuse_rows(path, rows["time"], steps == 0, fix)
    _refuse_rows(path, rows["time"], steps < 0, f"It is out of order for {asset}; sort by time")
    fix = f"{asset} has a gap before it; fill in the missing candles, or cut the file there"
    is_gap = steps > _GAP * usual
    if is_gap.sum() > 1 and _closes_regularly(rows["seconds"], usual):
        is_gap &= steps > _LONGEST_CLOSURE
    _refuse_rows(path, rows["time"], is_gap, fix)
    return rows[::-1] if is_newest_first else rows


def _closes_regularly(seconds: pd.Series, spacing: float) -> bool:
    """Whether some time of the day or of the week never has a candle."""
    slot, span = max(spacing, _HOUR), seconds.max() - seconds.min()
    return any(
        span > 2 * period and (seconds % period // slot).nunique() < period // slot
        for period in (_DAY, 7 * _DAY)
    )


def _span(rows: pd.DataFrame) -> str:
    return f"{len(rows):,} candles from {rows['time'].iloc[0]} to {rows['time'].iloc[-1]}"


def _read_table(path: Path, checks_prices: bool) -> pd.DataFrame:
    """Returns time (as written), seconds, asset and NUMBERS, indexed by the file's row numbers."""
    lines = _text_of(path).splitlines()
    start, separator, columns = _find_header(path, lines)
    try:
        table = pd.read_csv(
            io.StringIO("\n".join(lines[start:])),
            sep=separator,
            header=None,
            dtype=str,
            skip_blank_lines=False,
            skipinitialspace=True,
            keep_default_na=False,
        )
    except pd.errors.ParserError as error:
        raise UserError(
            f"A row of {path} does not match its header, which counts as line 1: "
            f"{str(error).strip()}. Quote any value that holds {separator!r}."
        ) from None
    table.index += start + 1
    table = pd.DataFrame({name: table[i].fillna("").str.strip() for name, i in columns.items()})
    # Files that were joined together repeat the header.
    table = table[(table != "").any(axis=1) & (table != table.iloc[0]).any(axis=1)]
    if table.empty:
        raise UserError(f"{path} has a header but no candles. Check the file.")
    if "date" in table and not table["time"].str.fullmatch(r"\d{9,}|.*\d{4}.*\W.*").all():
        table["time"] = table["date"] + " " + table["time"]
    table["asset"] = table["asset"].str.upper() if "asset" in table else path.stem
    _refuse_rows(path, table["asset"], table["asset"] == "", "Name the asset in every row")
    numbers = _as_numbers(path, table[list(NUMBERS)], table["asset"], checks_prices)
    return table.assign(**numbers, seconds=_as_seconds(path, table["time"]))


def _refuse_rows(path: Path, column: pd.Series, is_bad: pd.Series, fix: str) -> None:
    if is_bad.any():
        row = is_bad.idxmax()
        raise UserError(f"Row {row} of {path} has the {column.name} '{column[row]}'. {fix}.")


def _text_of(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UserError(f"{path} is over the limit of 128 MiB. Keep fewer assets or candles.")
        text = charset_normalizer.from_path(path, cp_isolation=_ENCODINGS).best()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check --candles.") from None
    if text is None:
        raise UserError(f"{path} is not readable text. Unpack it, or save it as CSV in UTF-8.")
    return str(text)


def _find_header(path: Path, lines: Sequence[str]) -> tuple[int, str, dict[str, int]]:
    """Returns the header's line, its separator, and the position of each column that is used."""
    nearest: dict[str, int] = {}
    for start, line in enumerate(lines[:_TITLE_LINES]):
        for separator in ",;\t|":
            columns = _match_headings(next(csv.reader([line[:10_000]], delimiter=separator), []))
            if {*columns, *_OPTIONAL} >= _HEADINGS.keys():
                return start, separator, columns
            nearest = max(nearest, columns, key=len)
    missing = [name for name in _HEADINGS if name not in (*nearest, *_OPTIONAL)]
    raise UserError(
        f"{path} has no header that names {', '.join(missing)}. Name its columns in a line "
        f"above the candles, such as time,{','.join(NUMBERS)}."
    )


def _match_headings(cells: Sequence[str]) -> dict[str, int]:
    headings = [re.sub(r"\(.*\)|[\W_]", "", cell.lower()) for cell in cells]
    columns: dict[str, int] = {}
    for name, patterns in _HEADINGS.items():
        for pattern in patterns:
            for position, heading in enumerate(headings):
                if re.fullmatch(pattern, heading):
                    columns.setdefault(name, position)
    if "date" in headings and headings[columns["time"]] == "time":
        columns["date"] = headings.index("date")  # The time may then be only that of the day.
    return columns


def _as_numbers(
    path: Path, texts: pd.DataFrame, assets: pd.Series, checks_prices: bool
) -> dict[str, pd.Series]:
    cells = texts.stack().str.replace(r"[\s'\u2019$€£¥]", "", regex=True)

    def is_decimal(mark: str, other: str) -> bool:
        """Whether some cell rules out that `mark` groups thousands."""
        odd_group = rf"[{mark}](?!\d{{3}}(?!\d))|(?:^0|\d{{4}})[{mark}]"
        return cells.str.contains(rf"{odd_group}|[{other}].*[.,]").any()

    def largest_jump(written: pd.Series) -> float:
        closes = pd.to_numeric(written.xs("close", level=1), errors="coerce")
        return np.log(closes[closes > 0]).groupby(assets).diff().abs().max()

    has_comma = cells.str.contains(",", regex=False)
    if has_comma.any():
        comma, point = is_decimal(",", "."), is_decimal(".", ",")
        if comma == point:
            row, name = has_comma.idxmax()
            fix = "Its comma could mark decimals or thousands; save numbers like 1234.5"
            _refuse_rows(path, texts[name], texts.index.to_series() == row, fix)
        cells = cells.str.replace("." if comma else ",", "").str.replace(",", ".")
    elif checks_prices and not is_decimal(".", ","):
        # In 995, 1.005, 998 the point groups thousands, or the price would leap a thousandfold.
        grouped = cells.str.replace(".", "")
        if largest_jump(grouped) < np.log(100) < largest_jump(cells):
            cells = grouped
    numbers = pd.to_numeric(cells, errors="coerce").unstack()
    for name in NUMBERS:
        _refuse_rows(path, texts[name], ~np.isfinite(numbers[name]), "Give a number")
    return {name: numbers[name].astype(float) for name in NUMBERS}


def _as_seconds(path: Path, texts: pd.Series) -> pd.Series:
    """Only the order and the spacing of times matter, so their zero and zone are left open."""
    is_rounded = texts.str.fullmatch(r"\d([.,]\d{1,5})?E\+\d+")
    fix = "A spreadsheet rounded it. Use the original file, or keep a column of dates instead"
    _refuse_rows(path, texts, is_rounded & is_rounded.all(), fix)
    counts = pd.to_numeric(texts.str.replace(",", "."), errors="coerce")
    is_compact_date = texts.str.fullmatch(r"(19|20)\d{6}(\d{4}|\d{6})?").all()
    if counts.notna().mean() > 0.5 and not is_compact_date:
        # Unix time comes in seconds and in thousandths of each smaller unit, even within one file.
        seconds = counts / 1000.0 ** np.digitize(counts, [1e11, 1e14, 1e17])
    else:
        seconds = texts.map(_read_dates(pd.Series(texts.unique())))
    fix = "Write it as 2024-01-31 09:30, or in Unix time"
    _refuse_rows(path, texts, ~np.isfinite(seconds), fix)
    return seconds


def _read_dates(texts: pd.Series) -> pd.Series:
    """01/02/2024 is read in the way that leaves the candles evenly spaced."""

    def read(**options: object) -> pd.Series:
        times = pd.to_datetime(texts, utc=True, errors="coerce", **options)
        return (times - pd.Timestamp(0, tz="UTC")).dt.total_seconds().set_axis(texts)

    if (standard := read(format="ISO8601")).notna().all():
        return standard
    readings = [read(format="mixed", dayfirst=dayfirst) for dayfirst in (False, True)]
    return min(readings, key=lambda seconds: seconds.diff().nunique())
