"""Names what keeps a run from learning, once each, with the setting that helps.

Each symptom also occurs in healthy runs: entropy collapses when a task is solved, and then the
critic has no variance left to explain. So the returns decide whether it is a problem.
"""

import collections
import dataclasses
import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from impala.specs.trajectory import Episode

HIGH_LAG = 6.0  # In updates.

# The steps after which a healthy run shows progress.
_PATIENCE, _PATIENCE_WITH_IMAGES = 300_000, 1_500_000
_WINDOW = 0.1  # Of the patience. Nothing is judged sooner.
_SMOOTHING = 0.25  # Of the window: the time constant of the signals' moving averages.
_LEAST_UPDATES = 30
_FIRST_EPISODES, _LEAST_EPISODES = 50, 10
_SIGNIFICANT = 4.0  # Standard errors. Returns are compared at every summary.
_NOTHING_EXPLAINED, _SOMETHING_EXPLAINED = 0.05, 0.2
_SHORTEST_EPISODE = 10  # With fewer steps, as in a bandit, there may be nothing to explain.
_SHARE_AT_THE_TOP = 0.25  # Of episodes with the very same best return, in a solved level.
_COLLAPSED, _UNMOVED = 0.03, 0.98  # Shares of the first entropy.
_HARMFUL_KL = 0.05
_SIGNALS = ("explained_variance", "entropy", "policy_lag", "behaviour_kl")


class LearningSettings(NamedTuple):
    algorithm: str
    torso: str
    core: str
    num_actors: int
    batch_size: int
    unroll_length: int
    popart: bool
    normalize_observations: bool
    reward_clipping: str
    target_kl: float
    adapt_entropy: bool
    forced_policy_lag: int
    init_from: str


class TaskFacts(NamedTuple):
    returns_show_progress: bool
    continuous_actions: int  # The values of the Box parts of an action.


@dataclasses.dataclass
class _History:
    """What checkpoints keep, so that a resume judges the whole run and repeats nothing."""

    start: int  # The steps at which this history begins.
    is_from_scratch: bool
    improved_at: int
    has_improved: bool = False
    is_solved: bool = False
    has_seen_reward: bool = False
    has_explained: bool = False
    first_entropy: float | None = None
    # The lowest and the highest return so far.
    return_range: list[float] = dataclasses.field(default_factory=list)
    # By level, the returns to beat: first the untrained policy's, then the last that beat them.
    reference: dict[str, list[float]] = dataclasses.field(default_factory=dict)
    named: list[str] = dataclasses.field(default_factory=list)


class LearningMonitor:
    """Follows a run's episodes and summaries.

    Args:
        steps: Where this start begins.
        stored: The `state` of the start before, if it kept one.
    """

    def __init__(
        self, settings: LearningSettings, task: TaskFacts, steps: int, stored: Mapping[str, Any]
    ) -> None:
        self._settings, self._task, self._steps = settings, task, steps
        is_from_scratch = not (steps or settings.init_from)
        self._history = _History(**stored) if stored else _History(steps, is_from_scratch, steps)
        self._patience = _PATIENCE if settings.torso == "mlp" else _PATIENCE_WITH_IMAGES
        in_an_update = settings.batch_size * settings.unroll_length
        self._window = max(_WINDOW * self._patience, _LEAST_UPDATES * in_an_update)
        self._signals: dict[str, float] = {}
        # The first episodes to end would be the short ones, so each row gives as many.
        wanted = 0 if self._history.reference else _FIRST_EPISODES
        self._first_of_a_row = math.ceil(wanted / settings.num_actors)
        self._episodes_of_rows: collections.Counter[int] = collections.Counter()

    def state(self) -> dict[str, Any]:
        return dataclasses.asdict(self._history)

    def add_episode(self, level: str, episode: Episode) -> None:
        history, score = self._history, episode.episode_return
        low, high = history.return_range or (score, score)
        history.return_range = [min(low, score), max(high, score)]
        if not history.has_improved and self._episodes_of_rows[episode.row] < self._first_of_a_row:
            self._episodes_of_rows[episode.row] += 1
            history.reference.setdefault(level, []).append(score)

    def review(
        self, summary: Mapping[str, Any], returns: Mapping[str, Sequence[float]], is_last: bool
    ) -> list[str]:
        """Returns the problems that are new.

        Args:
            returns: Each level's recent ones.
            is_last: Whether the run's frames are used up, so that there is no more to wait for.
        """
        history, steps = self._history, summary["steps"]
        weight, self._steps = (
            -math.expm1((self._steps - steps) / (_SMOOTHING * self._window)),
            steps,
        )
        for name in _SIGNALS:
            if (value := summary.get(name)) is not None:
                before = self._signals.get(name, value)
                self._signals[name] = before + weight * (value - before)
        if history.first_entropy is None and history.is_from_scratch:
            history.first_entropy = summary.get("entropy")
        history.has_seen_reward |= bool(summary["rewarded_share"])
        history.has_explained |= self._signals.get("explained_variance", 0) > _SOMETHING_EXPLAINED
        if steps - history.start < self._window:
            return []
        is_comparable = self._task.returns_show_progress and self._follow_returns(returns)
        is_overdue = is_last or steps - history.start >= self._patience
        found = dict(self._reward_problems() if is_overdue else ())
        if is_comparable and not (found or history.is_solved):
            has_learned = history.has_improved or not history.is_from_scratch
            has_stalled = steps - history.improved_at >= self._patience
            has_stalled |= is_last and not has_learned
            if is_overdue and summary.get("mean_length", 0) >= _SHORTEST_EPISODE:
                found |= self._critic_problems(has_learned)
            if self._settings.algorithm not in ("dqn", "sac"):  # They are made for old steps.
                found |= self._entropy_problems(has_learned, has_stalled)
                found |= self._lag_problems(has_learned, has_stalled)
        new = {name: text for name, text in found.items() if name not in history.named}
        history.named += new
        return list(new.values())

    def _follow_returns(self, returns: Mapping[str, Sequence[float]]) -> bool:
        """Notes any improvement, and returns whether there are enough episodes to tell."""
        history, solved = self._history, []
        for level, before in history.reference.items():
            now = list(returns.get(level, ()))
            if len(now) < _LEAST_EPISODES or len(before) < 2:
                continue
            error = math.hypot(*(statistics.stdev(x) / math.sqrt(len(x)) for x in (before, now)))
            if statistics.fmean(now) - statistics.fmean(before) > _SIGNIFICANT * error:
                history.reference[level] = now
                history.has_improved, history.improved_at = True, self._steps
            solved.append(now.count(max(now)) >= _SHARE_AT_THE_TOP * len(now))
        if solved and all(solved) and (history.has_improved or not history.is_from_scratch):
            history.is_solved = True
        return bool(solved)

    def _reward_problems(self) -> Iterator[tuple[str, str]]:
        history = self._history
        if not history.is_from_scratch:
            return
        explore = "raise --exploration_frames"
        if self._settings.algorithm == "sac":
            explore = "raise --target_entropy"
        elif self._settings.algorithm != "dqn":
            explore = self._entropy_advice("raise")
        fix = f"To explore more, {explore}. Or reward steps towards the goal, with --env_wrappers."
        if not history.has_seen_reward:
            yield "rewards", f"No reward has been seen in {self._steps:,} steps. {fix}"
        elif self._task.returns_show_progress and len(set(history.return_range)) == 1:
            same = f"Every episode in {self._steps:,} steps has scored {history.return_range[0]:g}"
            yield "rewards", f"{same}, so no better reward has been seen. {fix}"

    def _critic_problems(self, has_learned: bool) -> Iterator[tuple[str, str]]:
        settings, explained = self._settings, self._signals.get("explained_variance", 1.0)
        # Near a good policy the targets hardly vary, and small errors give large negative values.
        is_noise = has_learned and explained < -_NOTHING_EXPLAINED
        if explained >= _NOTHING_EXPLAINED or is_noise or self._history.has_explained:
            return
        is_scaled = settings.algorithm == "appo" or settings.popart
        flags = [] if is_scaled or settings.reward_clipping != "none" else ["--algorithm=appo"]
        if settings.torso == "mlp" and not settings.normalize_observations:
            flags.append("--normalize_observations")
        if flags:
            fix = f"The scale of its values is the usual cause: start a run with {' '.join(flags)}."
        else:
            memory = ", or start a run with --core=lstm" * (settings.core == "none")
            fix = f"Unless the rewards are mostly luck, lower --discounting{memory}."
        symptom = f"The critic explains none of the returns (explained_variance {explained:.2f})."
        yield "critic", f"{symptom} {fix}"

    def _entropy_problems(self, has_learned: bool, has_stalled: bool) -> Iterator[tuple[str, str]]:
        first, now = self._history.first_entropy, self._signals.get("entropy")
        size = self._task.continuous_actions
        if first is None or now is None or not (size or first > 0.1):  # Masks may leave no choice.
            return
        # A density's entropy has no zero. What shrinks towards one is the deviation.
        share = math.exp(min(0.0, now - first) / size) if size else now / first
        change = f"from {first:.2f} to {now:.2f}"
        if share < _COLLAPSED and not has_learned:
            fix, smaller = self._entropy_advice("raise"), self._step_advice("lower")
            symptom = f"The entropy has collapsed, {change}, before the return improved."
            yield "collapse", f"{symptom} In a new run, {fix}; for smaller updates, {smaller}."
        elif share > _UNMOVED and has_stalled:
            fix, larger = self._entropy_advice("lower"), self._step_advice("raise")
            symptom = f"The entropy has not fallen ({change}), and the return is not improving."
            yield "entropy", f"{symptom} To let it fall, {fix}; for larger updates, {larger}."

    def _lag_problems(self, has_learned: bool, has_stalled: bool) -> Iterator[tuple[str, str]]:
        lag, divergence = self._signals["policy_lag"], self._signals.get("behaviour_kl")
        if divergence is None:
            is_harmful = has_stalled and not has_learned
        else:
            is_harmful = divergence > _HARMFUL_KL and (has_stalled or not has_learned)
        if lag > HIGH_LAG and is_harmful:
            fix = "Raise --batch_size, or lower --num_actors."
            if self._settings.forced_policy_lag:
                fix = "Lower --forced_policy_lag."
            symptom = f"The policy lag is {lag:.0f} updates, and the return is not improving."
            yield "lag", f"{symptom} {fix}"

    def _entropy_advice(self, direction: str) -> str:
        settings, manual = self._settings, f"{direction} --entropy_cost"
        if settings.algorithm != "appo" or settings.adapt_entropy == (direction == "raise"):
            return manual
        # The controller only ever adds to the bonus.
        return f"{manual}, or pass --adapt_entropy{'=false' * settings.adapt_entropy}"

    def _step_advice(self, direction: str) -> str:
        if self._settings.algorithm == "appo" and self._settings.target_kl:
            return f"{direction} --target_kl"
        adaptive = ", or pass --target_kl=0.02" * (self._settings.algorithm == "appo")
        return f"{direction} --learning_rate{adaptive}"
