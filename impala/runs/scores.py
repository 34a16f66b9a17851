"""Sums up test episodes, for test.json and as a table."""

import collections
import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from impala.environments.exchange import overlap
from impala.environments.host import LostEpisode
from impala.environments.pool import Episode
from impala.runs.checkpoints import Score

_OUTCOMES = {"win": "wins", "tie": "ties", "loss": "losses"}


def by_level(
    names: Sequence[str], episodes: Sequence[Episode], lost: Mapping[LostEpisode, int]
) -> dict[str, Any]:
    """A game's entry also has `opponents`, each of which has `seats`."""
    levels = {}
    for level, name in enumerate(names):
        own = [episode for episode in episodes if episode.level == level]
        levels[name] = _statistics([episode.episode_return for episode in own])
        levels[name]["lost"] = sum(count for one, count in lost.items() if one.level == level)
        if all(key in episode.info for episode in own for key in overlap.WINDOW_KEYS):
            infos = [episode.info for episode in own]
            levels[name]["standard_error"] = overlap.standard_error(levels[name]["returns"], infos)
        if opponents := sorted({episode.opponent for episode in own if episode.seats}):
            levels[name]["opponents"] = {
                opponent: _record([game for game in own if game.opponent == opponent])
                | {"lost": lost.get(LostEpisode(level, opponent), 0)}
                for opponent in opponents
            }
    return levels


def for_comparison(
    returns: Mapping[str, Sequence[float]],
    normalized: Mapping[str, float],
    suite: str | None,
    conditions: Sequence[str],
) -> Score:
    """Returns a score in which no level counts for more because its rewards are larger."""
    mean, measured_on = statistics.fmean(map(statistics.fmean, returns.values())), list(conditions)
    if len(returns) == 1:
        return Score(mean, ", ".join(measured_on))
    if not (suite or normalized.keys() == returns.keys()):
        levels = [(statistics.fmean(own), statistics.pstdev(own)) for own in returns.values()]
        return Score(mean, ", ".join([*measured_on, "level by level"]), levels)
    # Each suite's customary figure.
    values = [min(x, 100) if suite else x for x in normalized.values()]
    value = (
        statistics.median(normalized.values()) if suite == "atari57" else statistics.fmean(values)
    )
    return Score(value, ", ".join([*measured_on, "human-normalised"]))


def beats(new: Score, old: Score) -> bool:
    if not new.levels:
        return new.value > old.value
    # Each level's gain is in units of the spread of its returns, over both sets of episodes.
    gains = (
        (mean - before) / math.hypot(spread, spread_before, mean - before)
        for (mean, spread), (before, spread_before) in zip(new.levels, old.levels, strict=True)
        if mean != before
    )
    return sum(gains) > 0


def table(levels: Mapping[str, Any]) -> str:
    entries = []
    for name, level in levels.items():
        entries.append((name, level))
        for opponent, record in level.get("opponents", {}).items():
            entries.append((f"  against {opponent}", record))
            entries += [(f"    as {seat}", own) for seat, own in record["seats"].items()]
    width = max(len("level"), *(len(name) for name, _ in entries))
    counts = list(_OUTCOMES.values()) if any("wins" in entry for _, entry in entries) else []
    counts += ["lost"] if any(entry.get("lost") for _, entry in entries) else []
    lines = [f"{'level':<{width}}  episodes  mean return  standard error"]
    lines[0] += "".join(f"  {key:>6}" for key in counts)
    for name, entry in entries:
        error = "-" if entry["standard_error"] is None else f"{entry['standard_error']:.2f}"
        line = f"{name:<{width}}  {len(entry['returns']):>8}  {entry['mean']:>11.2f}  {error:>14}"
        lines.append(line + "".join(f"  {entry.get(key, ''):>6}" for key in counts))
    return "\n".join(map(str.rstrip, lines))


def _record(games: Sequence[Episode]) -> dict[str, Any]:
    seats = {}
    for seat in sorted({seat for game in games for seat in game.seats}):
        own = [game for game in games if seat in game.seats]
        seats[seat] = _statistics([game.seats[seat][0] for game in own]) | _outcomes(own)
    returns = [game.episode_return for game in games]
    return _statistics(returns) | _outcomes(games) | {"seats": seats}


def _outcomes(games: Sequence[Episode]) -> dict[str, int]:
    counts = collections.Counter(game.outcome for game in games)
    return {} if None in counts else {key: counts[outcome] for outcome, key in _OUTCOMES.items()}


def _statistics(returns: list[float]) -> dict[str, Any]:
    error = statistics.stdev(returns) / math.sqrt(len(returns)) if len(returns) > 1 else None
    return {"returns": returns, "mean": statistics.fmean(returns), "standard_error": error}
