"""A group's end: its unrolls go to the hub, and new weights come back meanwhile."""

import json
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import ray
import tree

from impala.actors.actor import Actor
from impala.actors.feed import Delivery, Feed
from impala.actors.fleet.hub import POLL_SECONDS, SILENCE_SECONDS, Message
from impala.actors.fleet.parcels import Packer, unpack_weights
from impala.config import Config
from impala.graphs import CompiledOnFirstCall


class Uplink:
    def __init__(
        self, hub: Any, name: str, actor: Actor, policies: Sequence[str], config: Config
    ) -> None:
        self._hub, self._name, self._actor = hub, name, actor
        self._loaders = {
            policy: CompiledOnFirstCall(rows.load_weights, config)
            for policy, rows in zip(policies, actor.rows, strict=True)
        }
        self._packers = [Packer() for _ in policies]
        self._serial = 0
        self._is_over = False
        self._reported = np.zeros(4)

    def run(self) -> None:
        """Returns when the run has finished. Raises Ray's error when the learner has gone."""
        while not (self._serial or self._is_over):
            self._pull()
        with ThreadPoolExecutor(1, "weights") as thread, Feed(self._actor, None) as feed:
            pulling = thread.submit(self._keep_pulling)
            try:
                while not pulling.done():
                    if delivery := feed.get():
                        self._send(self._parcel(delivery, feed), pulling)
            finally:
                self._is_over = True
        pulling.result()

    def _keep_pulling(self) -> None:
        while not self._is_over:
            self._pull()

    def _pull(self) -> None:
        asked = self._hub.news.remote(self._name, self._serial)
        news: Message = ray.get(asked, timeout=SILENCE_SECONDS)
        if news["finished"]:
            self._is_over = True
        elif news["serial"] > self._serial:
            data = ray.get(news["weights"][0], timeout=SILENCE_SECONDS)
            for policy, load in self._loaders.items():
                load(*unpack_weights(data, policy))
            if news["order"] is not None:
                self._actor.give_order(news["order"])
            self._serial = news["serial"]

    def _send(self, parcel: Message, pulling: Future) -> None:
        offer = self._hub.offer.remote(parcel)
        while not (pulling.done() or ray.wait([offer], timeout=POLL_SECONDS)[0]):
            pass

    def _parcel(self, delivery: Delivery, feed: Feed) -> Message:
        batch, episodes = delivery
        policy = batch.decisions.policy.item(0)
        before, self._reported = (
            self._reported,
            np.array([self._actor.pool.restarts, *feed.seconds()]),
        )
        restarts, *seconds = (self._reported - before).tolist()
        return {
            "policy": policy,
            "arrays": self._packers[policy](tree.flatten(batch)),
            "episodes": json.dumps(episodes),
            "restarts": int(restarts),
            "seconds": seconds,
        }
