"""An IMPALA actor-learner trainer. Workers import this file, so it stays light."""

from impala.config import Config
from impala.errors import RunError, UserError

__all__ = ["Config", "RunError", "UserError"]
