"""DeepMind Lab. The engine is optional, and is imported only when an environment is built."""

from impala.environments.dmlab.dataset import has_images
from impala.environments.dmlab.environment import PyProcessDmLab
from impala.environments.dmlab.family import FAMILY
from impala.environments.dmlab.level_cache import LevelCache
from impala.environments.dmlab.levels import DMLAB30, held_out_level
from impala.environments.dmlab.scores import level_scores, scores_are_comparable, suite_scores

__all__ = [
    "DMLAB30",
    "FAMILY",
    "LevelCache",
    "PyProcessDmLab",
    "has_images",
    "held_out_level",
    "level_scores",
    "scores_are_comparable",
    "suite_scores",
]
