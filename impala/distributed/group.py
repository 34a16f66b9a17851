"""The life of a group of actors: on a node that the learner picked, or as --job_name=actor."""

import contextlib
import json
import logging
import os
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from impala.config.fields import InFleet
from impala.config.files import format_yaml, parse_yaml
from impala.config.paths import absolute
from impala.config.schema import FIELDS, Config, settings_with
from impala.distributed import cluster
from impala.distributed.cluster import ADDRESS_FILE
from impala.distributed.hub import SILENCE_SECONDS, Message, hub_name, own_version
from impala.environments.families import EnvFactory
from impala.errors import RunError, UserError
from impala.py_process import ArraySpec, PyProcess, PyProcessError
from impala.reporting import console
from impala.result import Result
from impala.runs import machine, settings
from impala.runs.setup import Setup
from impala.specs.spaces import Spaces
from impala.storage.stored_run import masks_as_trained
from impala.workers.plan import RowPlan, Seeds, training_plans

logger = logging.getLogger("impala")

SetupFor = Callable[[Config], type[Setup]]

_RETRY_SECONDS = 1.0
_MOST_FAULTS, _QUICK_SECONDS = 4, 300.0


class _LearnerLost(Exception):
    pass


def play_on_node(
    hub: Any, name: str, rows: range, kind: type[Setup], factory: EnvFactory | None
) -> None:
    cluster.restore_home()
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # The learner's node runs a group too.
    _play(hub, name, Config(), lambda _: kind, factory, rows)


def run_actor(given: Config, setup_for: SetupFor, factory: EnvFactory | None) -> Result:
    """Plays for the run's learner, whenever there is one, until that finishes."""
    given = settings.checked(given, factory is not None)
    faults = 0
    while True:
        logger.info("Waiting for the learner of %s.", given.logdir)
        while not (found := _find_cluster(given)):
            time.sleep(_RETRY_SECONDS)
        started = time.monotonic()
        try:
            # Ray ends a process whose cluster has died, so that process cannot be this one.
            with PyProcess(_GroupProcess, given, setup_for, factory, *found) as process:
                process.call("play")
            logger.info("The run has finished.")
            return Result(absolute(given.logdir), 0, 0.0, reason="Finished")
        except PyProcessError as error:
            for kind in UserError, RunError:
                if error.cause_type == kind.__name__:
                    raise kind(error.cause_message) from None
            is_ours = error.cause_type not in (_LearnerLost.__name__, cluster.CannotJoin.__name__)
            faults = faults + 1 if is_ours and time.monotonic() - started < _QUICK_SECONDS else 0
            if faults == _MOST_FAULTS:
                raise RunError(f"This actor has failed {faults} times in a row. {error}") from None
            logger.warning("%s", error if is_ours else error.cause_message)
            time.sleep(_RETRY_SECONDS)


def _find_cluster(given: Config) -> tuple[str, str] | None:
    address, token_file = given.ray_address, ""
    if address in ("", cluster.PRIVATE):
        with contextlib.suppress(FileNotFoundError):
            address, token_file = json.loads(
                absolute(given.logdir).joinpath(ADDRESS_FILE).read_text()
            )
    return (address, token_file) if address == "auto" or cluster.is_listening(address) else None


class _GroupProcess:
    """Plays for one start of the learner, in a process of its own."""

    def __init__(
        self,
        given: Config,
        setup_for: SetupFor,
        factory: EnvFactory | None,
        address: str,
        token_file: str,
    ) -> None:
        os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")  # It may be the learner's.
        if token_file:
            os.environ.update({"RAY_AUTH_MODE": "token", cluster.TOKEN_FILE: token_file})
        self._given, self._setup_for = given, setup_for
        self._factory, self._address = factory, address

    def play(self) -> bool:
        with console.showing_messages(), cluster.connected(self._address):
            import ray

            hub, name = None, f"Actor task {self._given.task}"
            while hub is None:
                try:
                    hub = ray.get_actor(hub_name(self._given.logdir))
                except ValueError:
                    time.sleep(_RETRY_SECONDS)
            try:
                _play(hub, name, self._given, self._setup_for, self._factory, None)
            except ray.exceptions.RayError as error:
                raise _LearnerLost("The learner is lost.") from error
            except Exception as error:
                ray.wait([hub.tell.remote(f"{name} has stopped: {error}")], timeout=_RETRY_SECONDS)
                raise
        return True

    @staticmethod
    def _tensor_specs(*_: Any) -> ArraySpec:
        return ArraySpec([], bool)


def _play(
    hub: Any,
    name: str,
    given: Config,
    setup_for: SetupFor,
    factory: EnvFactory | None,
    rows: range | None,
) -> None:
    import ray

    run_info: Message = ray.get(hub.join.remote(), timeout=SILENCE_SECONDS)
    config = agreed_settings(given, run_info)
    own = setup_for(config).probe(config, factory)
    learners = {name: Spaces.from_json(one) for name, one in json.loads(run_info["spaces"]).items()}
    own = own.replace(spaces=masks_as_trained(own.spaces, learners))
    spaces = json.dumps({policy: spaces.to_json() for policy, spaces in own.spaces.items()})
    if spaces != run_info["spaces"]:
        raise UserError(
            f"{config.level_name} has other spaces here than at the learner. Install the same "
            "version of it."
        )
    plans = _plans(config, len(own.levels.names), given.task, rows)
    config = config.replace(num_actors=len(plans), batch_size=min(config.batch_size, len(plans)))
    own = own.replace(config=config)
    seed = np.random.SeedSequence([config.seed, run_info["ticket"]]).generate_state(1).item()
    seeds = Seeds(seed, run_info["resumes"], is_test=False)
    pool = own.new_pool(plans, seeds, run_info["level_id"])
    pool.inherit_calls(run_info["calls"])
    with pool:
        device = machine.start_tensorflow(config.replace(num_devices=1))
        from impala.actors.source import LocalSource
        from impala.distributed.uplink import Uplink
        from impala.networks.graphs import GraphSettings

        source = LocalSource(own.new_actor(pool, seeds, device), own.batch_specs())
        logger.info("Playing %d of the run's environments.", len(plans))
        Uplink(hub, name, source, config.select(GraphSettings)).run()


def agreed_settings(given: Config, run_info: Message) -> Config:
    """Returns the learner's settings, with this machine's own. Refuses any that contradict them."""
    if own_version() != run_info["version"]:
        raise UserError(
            f"This machine has impala {own_version()}, and the learner {run_info['version']}. "
            "Install the same one."
        )
    theirs = parse_yaml(run_info["settings"], "the learner's settings")
    ours = parse_yaml(format_yaml(given.given()), "the actor's settings")
    for name, value in ours.items():
        must_agree = FIELDS[name].metadata["in_fleet"] is InFleet.MUST_AGREE
        is_settled_later = name in ("torso", "step_cost") and value == "auto"
        if value != theirs[name] and must_agree and not is_settled_later:
            raise UserError(
                f"This actor has {name}={value}, and the learner {theirs[name]}. Start both with "
                "the same flags."
            )
    own = settings_with(in_fleet=InFleet.OWN)
    return Config(**theirs | {name: ours[name] for name in own if name in ours})


def _plans(config: Config, levels: int, task: int, rows: range | None) -> list[RowPlan]:
    """Takes them from one plan for the whole run, so that the levels get equal shares."""
    first = task * config.actors_per_task
    if not (rows := rows or range(config.num_actors)[first : first + config.actors_per_task]):
        raise UserError(
            f"The run's {config.num_actors} environments leave none for --task={task}. Raise "
            "--num_actors."
        )
    plans = training_plans(max(config.num_actors, rows.stop), levels)[rows.start : rows.stop]
    return [plan._replace(row=row) for row, plan in enumerate(plans)]
