"""The command line: `python -m impala.train --level_name=doom_basic --logdir=runs/doom`."""

import errno
import os
import signal
import sys
from collections.abc import Sequence

from impala.config import Config
from impala.errors import RunError, UserError
from impala.flags import parse_flags


def train(config: Config) -> None:
    """Trains, resumes or tests as `config.mode` says. Bad input raises `UserError`."""
    # Imported here so that --help and mistyped flags answer at once.
    from impala.runs import console, evaluation, setup, training

    with console.showing_messages():
        run = evaluation.run_test if config.mode == "test" else training.run_training
        try:
            run(setup.prepare(config))
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EROFS):
                raise
            raise RunError(
                f"Cannot write in {config.logdir}: {error.strerror}. Earlier checkpoints are "
                "intact; make room and run the command again."
            ) from error


def main(arguments: Sequence[str] | None = None) -> int:
    # As under `python -m`, so that impala-train finds my_module:MyEnv-v0 here too.
    sys.path.append(os.getcwd())
    try:
        train(parse_flags(sys.argv[1:] if arguments is None else arguments))
    except (UserError, RunError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2 if isinstance(error, UserError) else 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0


if __name__ == "__main__":
    sys.exit(main())
