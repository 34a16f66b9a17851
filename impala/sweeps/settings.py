"""A sweep's settings: its own, the values that it varies, and those that all its runs share."""

import dataclasses
import itertools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

from impala.config.fields import Group, Scope, parse_setting, setting
from impala.config.files import format_yaml, parse_yaml
from impala.config.schema import FIELDS, Config, settings_with
from impala.errors import UserError, suggestion

_SWEEP, _SEARCH, _POPULATION = Group("Sweep"), Group("Search"), Group("Population")

MOST_SEEDS = 1000  # Those of a confirmation start this far above the first, so they are fresh.
_MOST_POINTS = 10_000
_EPISODES = 30  # A test's default of 10 would let luck pick the best.
# The others belong to one start of one run.
_OF_A_START_BUT_SHARED = {"checkpoint", "num_devices", "profile", "tracker"}
_NOT_VARIED = {
    "seed": "Pass --seeds=N for several.",
    **dict.fromkeys(settings_with(scope=Scope.START), "It belongs to one start of one run."),
}
_BUDGETS = "total_environment_frames", "max_seconds", "target_return"
_OF_SCORES = "test_num_episodes", "greedy", "eval_levels", "eval_opponents", "level_name"


class Interval(NamedTuple):
    """The numbers from `low` to `high`, which are whole if the setting's are."""

    low: float
    high: float
    log: bool


Domain = Interval | list[Any]


@dataclasses.dataclass(frozen=True)
class Sweep:
    """Every field with a description is also a flag and a key of a config file."""

    folder: Path
    ray_address: str
    shared: Config  # What was given for all runs.

    seeds: int = setting(
        1, _SWEEP, "Runs of each trial, with seeds from --seed up.", low=1, high=MOST_SEEDS
    )
    grid: Mapping[str, Any] = setting(
        {},
        _SWEEP,
        "Try every combination, as in '{learning_rate: [1e-4, 1e-3], core: [none, lstm]}'. A "
        "search or a population starts from these.",
    )
    confirm_seeds: int = setting(
        3, _SWEEP, "Fresh seeds on which the best trial is trained again.", low=0, high=MOST_SEEDS
    )
    cores_per_run: int | None = setting(
        None, _SWEEP, "Cores for each run; none divides them among the runs.", low=1
    )
    search: Mapping[str, Any] = setting(
        {},
        _SEARCH,
        "What to search or perturb, as in '{learning_rate: {low: 1e-5, high: 1e-2, log: true}, "
        "batch_size: [8, 16]}'.",
    )
    trials: int = setting(20, _SEARCH, "Trials in a search.", low=1, high=_MOST_POINTS)
    prune: bool = setting(True, _SEARCH, "Stop a trial that is below the median part of the way.")
    population: int | None = setting(
        None, _POPULATION, "Train this many members by population-based training.", low=2, high=1000
    )
    generations: int = setting(
        10, _POPULATION, "Equal parts of the frames, between which members copy.", low=2, high=999
    )
    quantile_fraction: float = setting(
        0.25, _POPULATION, "The worst share of members, which copy the best.", above=0, high=0.5
    )
    perturbation_factor: float = setting(
        1.2, _POPULATION, "A copied number is multiplied or divided by this.", above=1
    )
    resample_probability: float = setting(
        0.25, _POPULATION, "Chance that a copied setting is drawn afresh instead.", low=0, high=1
    )

    @classmethod
    def of(cls, folder: Path, given: Mapping[str, Any], ray_address: str = "") -> Self:
        """Takes settings of the sweep and of its runs together. Raises `UserError`."""
        for name in given.keys() - OWN_FIELDS.keys() - FIELDS.keys():
            raise UserError(f"Unknown setting {name}.{suggestion(name, [*OWN_FIELDS, *FIELDS])}")
        own = {
            name: parse_setting(field, given.get(name, field.metadata["default"]))
            for name, field in OWN_FIELDS.items()
        }
        own["grid"] = {_varied(k): _choices(_varied(k), v) for k, v in own["grid"].items()}
        own["search"] = {_varied(k): _domain(_varied(k), v) for k, v in own["search"].items()}
        shared = Config(**{name: value for name, value in given.items() if name in FIELDS})
        sweep = cls(folder, ray_address, shared, **own)
        sweep._refuse_what_is_unread()
        sweep._refuse_contradictions()
        return sweep

    def stored(self) -> dict[str, Any]:
        """Returns JSON from which `of` makes this sweep again."""
        own = {name: getattr(self, name) for name in OWN_FIELDS}
        own["search"] = {
            name: domain._asdict() if isinstance(domain, Interval) else domain
            for name, domain in self.search.items()
        }
        shared = self.shared.given()
        shared.pop("tracker", None)  # Only the command may ask for something to be sent.
        return _plain(own | shared)

    @property
    def varied(self) -> list[str]:
        return list({**self.grid, **self.search})

    def first_points(self) -> list[dict[str, Any]]:
        """Returns the grid. A search with none starts from the values that were given plainly."""
        if self.search and not self.grid:
            given = _plain(self.shared.given())
            names = given.keys() & self.search.keys()
            point = {name: given[name] for name in names if _has(self.search[name], given[name])}
            return [point] if point else []
        rows = itertools.product(*self.grid.values())
        return [dict(zip(self.grid, values, strict=True)) for values in rows]

    def single_changes(self) -> list[dict[str, Any]]:
        """Returns each listed value and each end of a range, as a point with no other setting."""
        return [
            {name: value}
            for name, domain in (self.search or self.grid).items()
            for value in (domain[:2] if isinstance(domain, Interval) else domain)
        ]

    def config_at(self, point: Mapping[str, Any]) -> Config:
        return self.shared.replace(**point).over({"test_num_episodes": _EPISODES})

    def run_config(self, point: Mapping[str, Any]) -> Config:
        """Returns settings that mean the same on any number of cores."""
        from impala.runs.settings import for_new_run  # Not above, so that --help answers at once.

        config = self.config_at(point)
        # Only IMPALA's presets grow with the machine, and only if none of their sizes is given.
        filled = for_new_run(config, None)
        return (
            config.replace(num_actors=filled.num_actors) if filled.algorithm == "impala" else config
        )

    def _refuse_what_is_unread(self) -> None:
        for name in self.shared.given().keys() - _OF_A_START_BUT_SHARED:
            if FIELDS[name].metadata["scope"] is Scope.START and not self.shared.is_default(name):
                raise UserError(f"--{name} is for one start of one run. Leave it out of a sweep.")
        unread: dict[str, str] = {}
        if not self.population:
            names = [n for n, f in OWN_FIELDS.items() if f.metadata["group"] == _POPULATION.title]
            unread |= dict.fromkeys(names, "needs --population")
        if not self.search:
            unread |= dict.fromkeys(["trials", "prune", "population"], "needs --search")
        elif self.population:
            names = ["seeds", "confirm_seeds", "trials", "prune"]
            unread |= dict.fromkeys(names, "has no effect on a population")
        for name, reason in unread.items():
            if getattr(self, name) != OWN_FIELDS[name].metadata["default"]:
                raise UserError(f"--{name} {reason}.")

    def _refuse_contradictions(self) -> None:
        points = 1
        for name, values in self.grid.items():
            points *= len(values)
            if self.search and name not in self.search:
                raise UserError(f"The grid gives the search its start, so add {name} to --search.")
            if outside := [x for x in values if self.search and not _has(self.search[name], x)]:
                raise UserError(f"The grid has {name}={outside[0]}, which is outside the search.")
        most = self.population or (self.trials if self.search else _MOST_POINTS)
        if points > most:
            flag = "--population" if self.population else "--trials" if self.search else ""
            fix = f"Raise {flag}, or shorten it." if flag else "Shorten it, or use --search."
            raise UserError(f"The grid has {points:,} combinations, more than {most:,}. {fix}")
        for name in self.search.keys() & _OF_SCORES:
            raise UserError(f"A search cannot vary {name}, since that changes what a score means.")
        for name in self.search if self.population else ():
            if FIELDS[name].metadata["scope"] is not Scope.TRAINING or name in _BUDGETS:
                raise UserError(
                    f"A population cannot vary {name}, since members go on with each other's "
                    "runs. Leave out --population to search for it."
                )
        for name in _BUDGETS[1:] if self.population else ():
            if getattr(self.shared, name) is not None:
                raise UserError(f"All members train for the same frames. Leave out --{name}.")


OWN_FIELDS = {field.name: field for field in dataclasses.fields(Sweep) if field.metadata}


def _plain(value: Any) -> Any:
    """Returns a setting as JSON gives it back."""
    plain = json.loads(json.dumps(value, default=str))
    if plain != parse_yaml(format_yaml({"value": value}), "a setting")["value"]:
        raise UserError(
            "A sweep stores its settings as JSON, which has no dates and only text for keys. Put "
            "those in quotes, in env_kwargs too."
        )
    return plain


def _varied(key: str) -> str:
    name = key.lower().replace("-", "_").lstrip("_")
    if name not in FIELDS:
        raise UserError(f"Cannot vary {key}, which is no setting.{suggestion(name, FIELDS)}")
    if name in _NOT_VARIED:
        raise UserError(f"Cannot vary {name}. {_NOT_VARIED[name]}")
    return name


def _choices(name: str, values: Any) -> list[Any]:
    if not isinstance(values, list) or not values:
        raise UserError(
            f"The values of {name} must be a list such as [a, b], not {values!r}. In --search "
            "they may also be a range, such as {low: 1e-5, high: 1e-2, log: true}."
        )
    choices = _plain([parse_setting(FIELDS[name], value) for value in values])
    for index, choice in enumerate(choices):
        if choice in choices[:index]:
            raise UserError(f"The values of {name} have {choice} twice. For repeats, pass --seeds.")
    return choices


def _domain(name: str, written: Any) -> Domain:
    if not isinstance(written, Mapping):
        return _choices(name, written)
    if written.keys() - {"log"} != {"low", "high"} or written.get("log", True) not in (True, False):
        raise UserError(
            f"The range of {name} must be like {{low: 1e-5, high: 1e-2, log: true}}, not {written}."
        )
    low, high = (parse_setting(FIELDS[name], written[end]) for end in ("low", "high"))
    if not {type(low), type(high)} <= {int, float}:
        raise UserError(f"The ends of a range are numbers. Give {name} a list such as [a, b].")
    if low >= high:
        raise UserError(f"The range of {name} has low {low} and high {high}. Low must be less.")
    if written.get("log") and low <= 0:
        raise UserError(f"The range of {name} is logarithmic, so low must be above 0.")
    return Interval(low, high, bool(written.get("log")))


def _has(domain: Domain, value: Any) -> bool:
    if isinstance(domain, Interval):
        return value is not None and domain.low <= value <= domain.high
    return value in domain


def within(interval: Interval, value: float) -> float:
    """Returns a number of the interval, with no more digits than a table of trials needs."""
    rounded = round(value) if isinstance(interval.low, int) else float(f"{value:.4g}")
    return min(max(rounded, interval.low), interval.high)
