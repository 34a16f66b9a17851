"""The life of a group of actors: on a node that the learner picked, or as --job_name=actor."""

import contextlib
import json
import logging
import os
import time
from typing import Any

import numpy as np

from impala import config as groups
from impala.actors.fleet import cluster
from impala.actors.fleet.hub import SILENCE_SECONDS, Message, own_version
from impala.config import FIELDS, Config
from impala.config_files import format_yaml, parse_yaml
from impala.environments.families import EnvFactory
from impala.environments.plan import RowPlan, Seeds, training_plans
from impala.environments.spaces import Spaces
from impala.errors import RunError, UserError
from impala.paths import absolute
from impala.py_process import ArraySpec, PyProcess, PyProcessError
from impala.result import Result
from impala.runs import console, fleet, runtime, settings, setup, training
from impala.runs.stored import masks_as_trained

logger = logging.getLogger("impala")

# These may differ between a learner and its actors.
_OWN_GROUPS = (groups.RUN, groups.TESTS, groups.SPEED, groups.REPORTS)
_OF_A_MACHINE = (
    "num_workers",
    "num_threads",
    "precision",
    "ray_address",
    "candles",
    "dataset_path",
    "level_cache_dir",
)
_RETRY_SECONDS = 1.0
_MOST_FAULTS, _QUICK_SECONDS = 4, 300.0


class _LearnerLost(Exception):
    pass


def play_on_node(hub: Any, name: str, rows: range, factory: EnvFactory | None) -> None:
    cluster.restore_home()
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # The learner's node runs a group too.
    _play(hub, name, Config(), factory, rows)


def run_actor(given: Config, factory: EnvFactory | None) -> Result:
    """Plays for the run's learner, whenever there is one, until that finishes."""
    given = settings.checked(given, factory is not None)
    fleet.check(given)
    faults = 0
    while True:
        logger.info("Waiting for the learner of %s.", given.logdir)
        while not (found := _find_cluster(given)):
            time.sleep(_RETRY_SECONDS)
        started = time.monotonic()
        try:
            # Ray ends a process whose cluster has died, so that process cannot be this one.
            with PyProcess(_Attendance, given, factory, *found) as process:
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
                absolute(given.logdir).joinpath(fleet.ADDRESS_FILE).read_text()
            )
    return (address, token_file) if address == "auto" or cluster.is_listening(address) else None


class _Attendance:
    def __init__(
        self, given: Config, factory: EnvFactory | None, address: str, token_file: str
    ) -> None:
        os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")  # It may be the learner's.
        if token_file:
            os.environ.update({"RAY_AUTH_MODE": "token", cluster.TOKEN_FILE: token_file})
        self._given, self._factory, self._address = given, factory, address

    def play(self) -> bool:
        with console.showing_messages(), cluster.connected(self._address):
            import ray

            hub, name = None, f"Actor task {self._given.task}"
            while hub is None:
                try:
                    hub = ray.get_actor(fleet.hub_name(self._given))
                except ValueError:
                    time.sleep(_RETRY_SECONDS)
            try:
                _play(hub, name, self._given, self._factory, None)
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
    hub: Any, name: str, given: Config, factory: EnvFactory | None, rows: range | None
) -> None:
    import ray

    briefing: Message = ray.get(hub.join.remote(), timeout=SILENCE_SECONDS)
    config = agreed_settings(given, briefing)
    own = setup.for_levels(config, factory)
    learners = {name: Spaces.from_json(one) for name, one in json.loads(briefing["spaces"]).items()}
    own = own._replace(spaces=masks_as_trained(own.spaces, learners))
    spaces = json.dumps({policy: spaces.to_json() for policy, spaces in own.spaces.items()})
    if spaces != briefing["spaces"]:
        raise UserError(
            f"{config.level_name} has other spaces here than at the learner. Install the same "
            "version of it."
        )
    plans = _plans(config, len(own.levels.names), given.task, rows)
    config = config.replace(num_actors=len(plans), batch_size=min(config.batch_size, len(plans)))
    own = own._replace(config=config)
    seed = np.random.SeedSequence([config.seed, briefing["ticket"]]).generate_state(1).item()
    seeds = Seeds(seed, briefing["resumes"], is_test=False)
    with training.training_pool(own, seeds, briefing["order"], plans) as pool:
        device = runtime.start_tensorflow(config.replace(num_devices=1))
        from impala.actors.actor import Actor
        from impala.actors.fleet.uplink import Uplink
        from impala.runs.agents import build_players

        players = build_players(own, device.precision)
        actor = Actor(pool, players, config, seeds.for_sampling(), device.use_xla)
        logger.info("Playing %d of the run's environments.", len(plans))
        Uplink(hub, name, actor, list(own.spaces), config).run()


def agreed_settings(given: Config, briefing: Message) -> Config:
    """Returns the learner's settings, with this machine's own. Refuses any that contradict them."""
    if own_version() != briefing["version"]:
        raise UserError(
            f"This machine has impala {own_version()}, and the learner {briefing['version']}. "
            "Install the same one."
        )
    theirs = parse_yaml(briefing["settings"], "the learner's settings")
    ours = parse_yaml(format_yaml(given.given()), "the actor's settings")
    for name, value in ours.items():
        is_own = FIELDS[name].metadata["group"] in _OWN_GROUPS or name in _OF_A_MACHINE
        is_settled_later = (name, value) == ("torso", "auto")
        if value != theirs[name] and (name == "seed" or not (is_own or is_settled_later)):
            raise UserError(
                f"This actor has {name}={value}, and the learner {theirs[name]}. Start both with "
                "the same flags."
            )
    return Config(**theirs | {name: ours[name] for name in _OF_A_MACHINE if name in ours})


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
