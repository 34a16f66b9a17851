"""The loop over a client's episodes, which outlasts a restart of its server."""

import logging

import impala.client.options as options
from impala.client.proxy import Address, AgentProxy, AgentProxyException, Refusal, pause

logger = logging.getLogger("impala.client")

_FIRST_ATTEMPTS, _LATER_ATTEMPTS = 6, 10


class TrainingBase:
    """A subclass plays in `episode`, through `self.agent`. Settings come from `options`."""

    def __init__(self, address: Address | None = None) -> None:
        self.exploit = options.get("exploit")
        self.max_episodes = options.get("environment/max_episodes")
        self.infinite_run = options.get("environment/infinite_run")
        self.agent = AgentProxy(address or options.get("rlx_server_address"))
        self.agent.metrics.is_enabled = options.is_metric_enabled

    def episode(self, number: int) -> float | None:
        """Plays one. A result other than None becomes the metric episode_reward."""
        raise NotImplementedError(f"{type(self).__name__} must define episode(number).")

    def initialize_agent(self, retry: int = _FIRST_ATTEMPTS) -> None:
        self.agent.connect(retry)
        self.agent.init(self.exploit)

    def run(self) -> None:
        """An episode that is cut short is played again. Raises when ten in a row are."""
        try:
            self.initialize_agent()
            number = failures = 0
            while self.infinite_run or number < self.max_episodes:
                if failures:
                    self._reconnect()
                try:
                    if failures:
                        self.agent.init(self.exploit)
                    result = self.episode(number)
                    number, failures = number + 1, 0
                    self._report(result)
                except AgentProxyException as error:
                    if (failures := failures + 1) == _LATER_ATTEMPTS:
                        raise
                    logger.warning("Agent connection lost: %s", error)
        finally:
            self.agent.disconnect()

    def _reconnect(self) -> None:
        pause()
        try:
            self.agent.connect(_LATER_ATTEMPTS)
        except AgentProxyException as error:
            raise AgentProxyException("Can't reconnect, exiting...") from error

    def _report(self, result: float | None) -> None:
        try:
            if result is not None:
                self.agent.metrics.scalar("episode_reward", result)
        except Refusal as error:
            logger.warning("The episode's reward was not logged: %s", error)
