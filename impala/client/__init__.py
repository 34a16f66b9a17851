"""Asks a server for actions, in RELAAX's protocol. Nothing here imports TensorFlow."""

from impala.client.netstring import NetString
from impala.client.proxy import AgentProxy, AgentProxyException, TrainingBase
from impala.client.wire import RLXMessageImage

__all__ = [
    "AgentProxy",
    "AgentProxyException",
    "NetString",
    "RLXMessageImage",
    "TrainingBase",
    "options",
]
