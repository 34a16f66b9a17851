import datetime

import numpy as np
import pytest

from impala import Config, UserError
from impala.environments import PyProcessExchEnv
from impala.environments.exchange.candles import read_candles
from impala.environments.exchange.market import standard_error
from impala.train import train

HEADER = ["time", "asset", "open", "high", "low", "close", "volume"]
START = datetime.datetime(2024, 1, 1, tzinfo=datetime.UTC)


def rows_for(closes, volumes=None):
    return [
        [
            START + datetime.timedelta(hours=6 * i),
            name,
            own[i],
            2 * own[i],
            own[i] / 2,
            own[i],
            volume,
        ]
        for i in range(len(next(iter(closes.values()))))
        for (name, own), volume in zip(closes.items(), volumes or [5] * 9, strict=False)
    ]


def write(path, rows, header=HEADER, separator=",", time=str, number=str, title="", **options):
    cells = [[time(row[0]), row[1], *map(number, row[2:])] if row else [] for row in rows]
    path.write_text(title + "\n".join(map(separator.join, [header, *cells])), **options)
    return path


def exchange_on(tmp_path, closes, volumes=None, **config):
    path = write(tmp_path / "candles.csv", rows_for(closes, volumes))
    return PyProcessExchEnv({"candles": str(path), **config})


def test_trades_pay_what_the_rules_say(tmp_path):
    rising = 100 * 1.01 ** np.arange(1001)
    env = exchange_on(tmp_path, {"A": rising, "B": [7] * 1001, "C": [9] * 1001})
    frame, weights = env.initial()
    gain = 100 * np.log(1.01)
    np.testing.assert_allclose(frame[0], [gain * np.arange(-9, 1), [0] * 10, [0] * 10], atol=1e-4)
    np.testing.assert_allclose(frame[1:, 1, 0], 100 * np.log([2, 0.5]))
    assert weights.tolist() == [0, 0, 0]
    steps = [env.step(action) for action in (1, 1, 0, 0, 2, 3)]
    expected = [0.92, gain, -0.07503, 0, -0.07503, -0.15006]
    assert [reward for reward, _, _ in steps] == pytest.approx(expected, abs=1e-5)
    assert steps[-1][2][1].tolist() == [0, 0, 1]
    endings = [env.advance(3)[2:4] for _ in range(194)]
    assert endings == [(False, False)] * 193 + [(False, True)]


@pytest.mark.parametrize(("phi", "expected"), [(0.5, 38.1), (0, -18.5)])
def test_following_the_last_riser_earns_what_a_model_of_the_rules_does(phi, expected):
    env, total = PyProcessExchEnv({"phi": phi}), 0
    frame, _ = env.initial()
    for _ in range(200 * 200):
        reward, _, (frame, _) = env.step(np.argmax([0, *-frame[0, :, -2]]))
        total += reward
    assert total / 200 == pytest.approx(expected, abs=2)


@pytest.mark.parametrize(("is_test", "growth"), [(False, 0), (True, 200)])
def test_training_never_earns_from_the_last_fifth(tmp_path, is_test, growth):
    closes = np.exp(0.01 * np.maximum(np.arange(1100) - 879, 0))
    env = exchange_on(tmp_path, {"A": closes}, commission=0, is_test=is_test)
    env.initial()
    assert sum(env.step(1)[0] for _ in range(200 * 100)) == pytest.approx(100 * growth, rel=1e-3)


@pytest.mark.parametrize(("method", "chosen"), [("s2", 0), ("s2vol", 1), ("most_traded", 2)])
def test_assets_are_chosen_from_earlier_candles_only(tmp_path, method, chosen):
    swings = [0.4, 0.2, 0.001]
    closes = {
        name: 1 + swing * (np.arange(1001) % 2) for name, swing in zip("ABC", swings, strict=True)
    }
    closes["D"] = np.where(
        np.arange(1001) > 800, np.arange(1001), 1
    )  # The only test starts at 800.
    config = {"selection_method": method, "asset_num": 1, "is_test": True}
    frame, _ = exchange_on(tmp_path, closes, [1, 50, 90, 60], **config).initial()
    assert frame[0, 0, -2] == pytest.approx(100 * np.log1p(swings[chosen]), rel=1e-4)


ROWS = rows_for({"BTC": 40_000.5 + np.arange(60), "ETH": 0.25 + np.arange(60)})
SWAPPED = str.maketrans(",.", ".,")
EXCHANGE_HEADER = ["Open Time", "Symbol", "OPEN", "High", "Low", "Close (USD)", "Volume BTC"]


@pytest.mark.parametrize(
    "style",
    [
        {"separator": ";", "number": lambda value: f"{value:,}".translate(SWAPPED)},
        {"number": lambda value: f'"${value:,.3f}"', "encoding": "utf-8-sig", "newline": "\r\n"},
        {"separator": "\t", "encoding": "utf-16"},
        {"title": "Kurse für 2024, täglich\n\n", "encoding": "cp1252", "header": EXCHANGE_HEADER},
        {"time": lambda time: str(int(time.timestamp() * 1000))},
        {"time": lambda time: time.strftime("%d/%m/%Y %H:%M")},
        {"time": lambda time: time.strftime("%m/%d/%y %I:%M %p")},
        {"time": lambda time: time.strftime("%Y%m%d%H%M")},
        {"time": lambda time: time.strftime("%d.%m.%Y,%H:%M"), "header": ["Date", *HEADER]},
        {"header": ["t", "pair", *"ohlcv"]},
        {"rows": ROWS[::-1]},
        {"rows": [[], *ROWS[::2], [], [], *ROWS[1::2], []]},
    ],
)
def test_files_as_people_save_them_give_the_same_market(tmp_path, style):
    market = read_candles(write(tmp_path / "candles.csv", **{"rows": ROWS, **style}))
    closes = np.array([[40_000.5], [0.25]]) + np.arange(60)
    assert market.assets == ["BTC", "ETH"] and (market.volumes == 5).all()
    np.testing.assert_allclose(np.exp(market.log_prices), [closes, 2 * closes, closes / 2, closes])


@pytest.mark.parametrize("name", ["Veë Sâsö-Roçrôdö", "甭控呆嫉"])
def test_a_name_in_utf_8_is_read_as_written(tmp_path, name):
    rows = rows_for({name: 42_000.5 + np.arange(16), "ETH": 0.25 + np.arange(16)})
    path = write(tmp_path / "candles.csv", rows, time=lambda t: f"{t:%F %H:%M}", encoding="utf-8")
    assert read_candles(path).assets == ["ETH", name.upper()]


def write_closes(path, times, closes):
    rows = [[time, "A", *[close] * 4, 5] for time, close in zip(times, closes, strict=False)]
    return write(path / "candles.csv", rows, separator=";")


@pytest.mark.parametrize("hours", [[0], range(9, 17)])
def test_a_closed_market_is_no_gap_but_a_missing_month_is(tmp_path, hours):
    def times(missing):
        days = [START + datetime.timedelta(day) for day in range(90) if day not in missing]
        return [day.replace(hour=hour) for day in days if day.weekday() < 5 for hour in hours]

    with_a_holiday = times(missing=[14])
    market = read_candles(write_closes(tmp_path, with_a_holiday, [7] * 999))
    assert market.volumes.shape == (1, len(with_a_holiday))
    with pytest.raises(UserError, match="has a gap"):
        read_candles(write_closes(tmp_path, times(missing=range(30, 60)), [7] * 999))


@pytest.mark.parametrize(
    ("written", "closes"),
    [(["995", "1.005", "998"], [995, 1005, 998]), (["1.004", "1.005", "1"], [1.004, 1.005, 1])],
)
def test_a_point_groups_thousands_if_the_price_would_leap_otherwise(tmp_path, written, closes):
    market = read_candles(write_closes(tmp_path, [row[0] for row in ROWS[::2]], written))
    np.testing.assert_allclose(np.exp(market.log_prices[0, 0]), closes)


def test_a_run_from_before_the_checks_of_prices_reads_its_file_as_it_did(tmp_path):
    rows = rows_for({"A": [7] * 1001})
    rows[8][3] = 6  # A high below the close.
    path = write(tmp_path / "high.csv", rows)
    with pytest.raises(UserError, match="--check_candles=false"):
        train(Config(mode="check", level_name="exchange", candles=path))
    stored = f"format_version: 3\nlevel_name: exchange\nnum_action_repeats: 1\ncandles: {path}\n"
    (tmp_path / "config.yaml").write_text(stored)
    assert train(Config(mode="check", logdir=tmp_path, test_num_episodes=1)).mean_return <= 0

    path = write_closes(tmp_path, [row[0] for row in ROWS[::2]], ["995", "1.005", "998"])
    market = read_candles(path, checks_prices=False)
    np.testing.assert_allclose(np.exp(market.log_prices[0, 0]), [995, 1.005, 998])


def changed(row, column, value):
    rows = [list(own) for own in ROWS]
    rows[row][column] = value
    return {"rows": rows}


@pytest.mark.parametrize(
    ("style", "message"),
    [
        (changed(8, 5, 0), "Row 10 .* close '0.0'. A price must be above 0"),
        (changed(8, 3, 30_000), "Row 10 .* high '30000.0'. It is below the close"),
        (changed(8, 4, 50_000), "Row 10 .* low '50000.0'. It is above the close"),
        (changed(8, 3, "n/a"), "Row 10 .* high 'n/a'"),
        (changed(8, 0, "soon"), "Row 10 .* time 'soon'"),
        (changed(8, 0, ROWS[6][0]), "Row 10 .* BTC has that time twice"),
        (changed(8, 0, ROWS[2][0]), "Row 10 .* out of order for BTC"),
        (changed(8, 5, "1,234"), "does not match its header"),
        ({"separator": ";", "number": lambda _: "1,234"}, "Row 2 .* decimals or thousands"),
        ({"rows": ROWS[:9] + ROWS[10:]}, "Row 12 .* ETH has a gap"),
        ({"rows": ROWS[:-1]}, "BTC has 60 candles .* ETH has 59"),
        ({"header": [*HEADER[:5], "last", "volume"]}, "no header that names close"),
        ({"time": lambda time: f"{time.timestamp() * 1000:.5E}"}, "Row 2 .* spreadsheet rounded"),
        ({"rows": []}, "no candles"),
        ({}, "too few rows: 60 candles of BTC.* need 1,001"),
    ],
)
def test_a_bad_file_is_refused_by_row_or_asset(tmp_path, style, message):
    path = write(tmp_path / "candles.csv", **{"rows": ROWS, **style})
    with pytest.raises(UserError, match=message):
        PyProcessExchEnv({"candles": str(path)})


def test_an_oversized_file_is_refused_unread(tmp_path):
    with (tmp_path / "large.csv").open("wb") as file:
        file.truncate(128 * 2**20 + 1)
    with pytest.raises(UserError, match="128 MiB"):
        read_candles(tmp_path / "large.csv")


def windows(starts, length=200):
    return [{"start_candle": start, "end_candle": start + length} for start in starts]


def test_every_step_reports_the_window_so_far(tmp_path):
    env = exchange_on(tmp_path, {"A": [7] * 1001}, is_test=True)  # The only test starts at 800.
    env.reset()
    infos = [env.advance(0)[4] for _ in range(200)]
    assert infos[0] == {"start_candle": 800, "end_candle": 801}
    assert infos[-1] == {"start_candle": 800, "end_candle": 1000, "portfolio_value": 1}


def test_separate_windows_have_the_usual_error_and_one_window_has_none():
    returns = [1.0, 5.0, 2.0, 8.0]
    usual = np.std(returns, ddof=1) / 2
    assert standard_error(returns, windows([900, 0, 200, 5000])) == pytest.approx(usual)
    assert standard_error(returns, windows([30, 0, 10, 20], length=10)) == pytest.approx(usual)
    assert standard_error(returns, windows([800] * 4)) is None
    assert standard_error([1.0], windows([800])) is None


@pytest.mark.parametrize("market_share", [1, 0.5])
@pytest.mark.parametrize(
    ("candles", "episodes", "usual_at_most"),
    [(400, 100, 0.3), (1000, 100, 0.5), (4000, 100, 0.75), (40_000, 1000, 0.75)],
)
def test_two_standard_errors_cover_the_true_mean(candles, episodes, usual_at_most, market_share):
    """Each trial is a new history of `candles` test candles, in which the true mean is 0."""
    random, trials = np.random.default_rng(0), []
    for _ in range(400):
        growth = random.normal(0, np.sqrt(market_share / 200), candles).cumsum()
        starts = random.integers(candles - 200, size=episodes)
        noise = random.normal(0, np.sqrt(1 - market_share), episodes)
        returns = growth[starts + 200] - growth[starts] + noise
        usual = returns.std(ddof=1) / np.sqrt(episodes)
        trials.append((abs(returns.mean()), standard_error(returns, windows(starts)), usual))
    misses, errors, usual = np.transpose(trials)
    assert np.mean(misses < 2 * usual) < usual_at_most
    assert np.mean(misses < 2 * errors) > 0.9
    if candles >= 1000:  # Nor is it too wide, where there is enough to measure.
        assert np.sqrt(np.mean(errors**2) / np.mean(misses**2)) < 1.35
