"""The command line: `python -m impala.train --level_name=doom_basic --logdir=runs/doom`."""

import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from impala.config.flags import Command, parse_command
from impala.config.schema import Config
from impala.errors import RunError, UserError
from impala.result import Result, SummaryCallback

if TYPE_CHECKING:
    from impala.runs.callbacks import Callback


def train(
    config: Config,
    on_summary: SummaryCallback | None = None,
    env_factory: Callable[..., Any] | None = None,
    callbacks: Sequence["Callback"] = (),
) -> Result:
    """Trains, tests, exports or checks, as `config.mode` says. Bad input raises `UserError`.

    Args:
        on_summary: Gets each summary of training as a dict. Returning True saves and stops.
        env_factory: Returns a Gymnasium environment, in place of `config.level_name`. It is called
            in the workers, with `config.env_kwargs`.
        callbacks: Objects of your subclasses of `impala.Callback`, beside `config.callbacks`.
    """
    # Imported here so that --help and mistyped flags answer at once.
    from impala import launch

    return launch.run(config, on_summary, env_factory, callbacks)


def main(arguments: Sequence[str] | None = None) -> int:
    # As under `python -m`, so that impala-train finds my_module:MyEnv-v0 here too.
    sys.path.append(os.getcwd())
    # NumPy would start a thread for each core, which a run never uses, and die if it could not.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", os.environ.get("OMP_NUM_THREADS", "1"))
    try:
        _obey(parse_command(sys.argv[1:] if arguments is None else arguments))
    except (UserError, RunError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2 if isinstance(error, UserError) else 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0


def _obey(command: Command) -> None:
    from impala import launch

    if command.list_levels is not None:
        launch.list_levels(command.list_levels)
    elif command.dry_run:
        launch.dry_run(command)
    else:
        train(command.config)


if __name__ == "__main__":
    sys.exit(main())
