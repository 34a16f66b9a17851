"""Times Pommerman's engine on one core, in ticks a CPU second. Drawing a board is not counted."""

import functools
import itertools
import time
from collections.abc import Callable, Iterator
from statistics import median

import numpy as np

from impala.environments.pommerman import Game, SimpleAgent
from impala.environments.pommerman.codes import NUM_MOVES, NUM_WORDS, VARIANTS

_TICKS = 25_000
_TURNS = 5

Play = Callable[[Game, str], Callable[[], bool]]  # Returns a function that plays one tick.


@functools.cache
def random_actions(variant: str) -> Iterator[list]:
    """Yields every player's move, and in radio its two words too."""
    random, players = np.random.default_rng(0), len(VARIANTS[variant].starts)
    actions = random.integers([NUM_MOVES, NUM_WORDS, NUM_WORDS], size=(9973, players, 3))
    return itertools.cycle((actions if VARIANTS[variant].has_radio else actions[..., 0]).tolist())


def at_random(observe: Callable[[Game], object]) -> Play:
    def prepare(game: Game, variant: str) -> Callable[[], bool]:
        actions = random_actions(variant)

        def play_tick() -> bool:
            observe(game)
            return game.step(next(actions))[1]

        return play_tick

    return prepare


def with_simple_agents(game: Game, variant: str) -> Callable[[], bool]:
    seats = range(len(VARIANTS[variant].starts))
    agents = [SimpleAgent(seat) for seat in seats]
    partners = [VARIANTS[variant].partner_code(seat) for seat in seats]
    # The dead go on thinking too, so every tick costs the same.
    return lambda: game.step(list(map(SimpleAgent.act_on_view, agents, *game.views(), partners)))[1]


def ticks_per_second(variant: str, prepare: Play, at_least: int) -> float:
    random, ticks, seconds = np.random.default_rng(0), 0, 0.0
    while ticks < at_least:
        play_tick, done = prepare(Game(variant, random), variant), False
        started = time.process_time()
        while not done:
            done = play_tick()
            ticks += 1
        seconds += time.process_time() - started
    return ticks / seconds


def main() -> None:
    ways = {
        "Random moves, observations as arrays": at_random(Game.views),
        "Random moves, observations as lists": at_random(Game.observations),
        "A SimpleAgent in every seat": with_simple_agents,
    }
    print(f"| Players | {' | '.join(VARIANTS)} |\n|{'---|' * (len(VARIANTS) + 1)}")
    for label, prepare in ways.items():
        ticks_per_second("radio", prepare, 1)  # Compiles.
        speeds = [
            median(ticks_per_second(variant, prepare, _TICKS // _TURNS) for _ in range(_TURNS))
            for variant in VARIANTS
        ]
        print(f"| {label} | {' | '.join(f'{speed:,.0f}' for speed in speeds)} |")


if __name__ == "__main__":
    main()
