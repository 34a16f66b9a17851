"""Pommerman (Resnick et al. 2018): its rules, its baseline player and a PettingZoo environment."""

from impala.environments.level_checks import install_advice
from impala.errors import UserError

try:
    from impala.environments.pommerman.game import Game
    from impala.environments.pommerman.game import PommermanEnv as parallel_env
    from impala.environments.pommerman.simple_agent import SimpleAgent
except ModuleNotFoundError as error:
    raise UserError(f"Pommerman needs {error.name}. {install_advice('pommerman')}") from error

__all__ = ["Game", "SimpleAgent", "parallel_env"]
