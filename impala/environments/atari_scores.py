"""Human-normalised scores on the 57 Atari games."""

import re
from collections.abc import Mapping, Sequence

from impala.environments.baselines import human_normalized, read_baselines

_TABLE = "atari_baselines.csv"

ATARI57 = tuple(read_baselines(_TABLE))


def game_scores(returns: Mapping[str, Sequence[float]]) -> dict[str, float]:
    """Returns the score of each level that is one of the 57 games, under either form of its id."""
    ids = {re.sub(r"^(\w+)NoFrameskip-v\d+$", r"ALE/\1-v5", level): level for level in returns}
    scores = human_normalized(_TABLE, {game: returns[level] for game, level in ids.items()})
    return {ids[game]: score for game, score in scores.items()}
