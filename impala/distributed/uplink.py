"""A group's end: its unrolls go to the hub, and new weights come back meanwhile."""

import functools
import json
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import ray
import tree

from impala.actors.source import Delivery, LocalSource
from impala.distributed.hub import POLL_SECONDS, SILENCE_SECONDS, Message
from impala.distributed.serialization import Compressor, take_frames, unpack_weights
from impala.networks.graphs import CompiledOnFirstCall, GraphSettings


class Uplink:
    def __init__(self, hub: Any, name: str, source: LocalSource, graphs: GraphSettings) -> None:
        self._hub, self._name, self._source = hub, name, source
        self._loaders = {
            policy: CompiledOnFirstCall(functools.partial(source.set_weights, policy), graphs)
            for policy in source.batch_specs
        }
        self._compressors = [Compressor() for _ in source.batch_specs]
        self._serial = 0
        self._is_over = False
        self._reported = np.zeros(4)

    def run(self) -> None:
        """Returns when the run has finished. Raises Ray's error when the learner has gone."""
        while not (self._serial or self._is_over):
            self._pull()
        with ThreadPoolExecutor(1, "weights") as thread, self._source:
            pulling = thread.submit(self._keep_pulling)
            try:
                while not pulling.done():
                    if delivery := self._source.get():
                        self._send(self._message(delivery), pulling)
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
            if news["level_id"] is not None:
                self._source.set_level(news["level_id"])
            self._source.set_calls(news["calls"])
            self._serial = news["serial"]

    def _send(self, message: Message, pulling: Future) -> None:
        offer = self._hub.offer.remote(message)
        while not (pulling.done() or ray.wait([offer], timeout=POLL_SECONDS)[0]):
            pass

    def _message(self, delivery: Delivery) -> Message:
        batch, episodes = delivery
        policy = batch.decisions.policy.item(0)
        batch, frames = take_frames(self._source.actor.pool.stores[policy], batch)
        before, self._reported = (
            self._reported,
            np.array([self._source.restarts(), *self._source.seconds()]),
        )
        restarts, *seconds = (self._reported - before).tolist()
        return {
            "policy": policy,
            "arrays": self._compressors[policy]([*tree.flatten(batch), *frames]),
            "episodes": json.dumps([episode.values() for episode in episodes]),
            "restarts": int(restarts),
            "seconds": seconds,
        }
