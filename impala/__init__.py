"""An IMPALA actor-learner trainer. Workers import this file, so it stays light."""

from impala.config import Config
from impala.errors import UserError

__all__ = ["Config", "UserError"]
