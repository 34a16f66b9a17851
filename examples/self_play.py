"""Trains PPO against its past selves at rock-paper-scissors, and archives them in menagerie/."""

import argparse
import collections

from impala.agents import PSRONashResponse, build_PPO_Agent, generate_task, self_play_training

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--episodes", type=int, default=1000)
episodes = parser.parse_args().episodes

task = generate_task("RockPaperScissors-v0")
agent, scheme = build_PPO_Agent(task, {}), PSRONashResponse(task)
menagerie, agent, games = self_play_training(
    task, agent, scheme, episodes, menagerie_path="menagerie"
)
moves = collections.Counter(step.action for game in games[-100:] for step in game)
print(f"{len(menagerie)} archived, mixed as {scheme.meta_game_solution.round(2)}")
print("Rock, paper and scissors in the last games:", *(moves[move] for move in range(3)))
