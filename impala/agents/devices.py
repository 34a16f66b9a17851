"""Where networks live, and how much of a GPU they may take."""

import logging
from typing import Any

from impala.config.schema import Config
from impala.errors import UserError
from impala.runs import machine

logger = logging.getLogger("impala")

CPU = "/CPU:0"


def import_tensorflow() -> Any:
    # Nothing acts meanwhile, so an op may use every core.
    machine.import_tensorflow(Config(torso="deep"), inline=True)
    import tensorflow as tf

    return tf


def accelerator() -> str | None:
    return "/GPU:0" if import_tensorflow().config.get_visible_devices("GPU") else None


def device_for(use_cuda: bool) -> str:
    return (use_cuda and accelerator()) or CPU


class VirtualGPU:
    """Caps this process's memory on a GPU, in MB. It must come before any use of that GPU.

    Attributes:
        on: Whether there is a cap.
        gpu_memory_limit: The cap in force, which is the first that was set.
    """

    def __init__(self, gpu_memory_limit: int = 512, gpu_device_id: int = 0) -> None:
        self.gpu_memory_limit, self.gpu_device_id, self.on = gpu_memory_limit, gpu_device_id, False
        config = import_tensorflow().config
        gpus = config.list_physical_devices("GPU")
        if not gpus:
            logger.warning("There is no GPU, so no memory is capped.")
            return
        if not 0 <= gpu_device_id < len(gpus):
            raise UserError(f"gpu_device_id must be below {len(gpus)}, not {gpu_device_id}.")
        if earlier := config.get_logical_device_configuration(gpus[gpu_device_id]):
            self.gpu_memory_limit, self.on = earlier[0].memory_limit, True
            logger.warning("The GPU stays capped at %s MB, as first set.", self.gpu_memory_limit)
            return
        try:
            cap = config.LogicalDeviceConfiguration(memory_limit=gpu_memory_limit)
            config.set_logical_device_configuration(gpus[gpu_device_id], [cap])
            self.on = True
        except RuntimeError:
            logger.warning("The GPU is in use already, and stays uncapped. Call VirtualGPU first.")
