"""The entry point, and its exit codes."""

import logging
import os
import sys
from collections.abc import Sequence

import bnjax
from bnjax_service.cli.arguments import parser
from bnjax_service.cli.output import printable

_INTERRUPTED = 130


class _WithoutPandas:
    """No command uses pandas, but where it is installed Arrow spends 0.4 s on importing it."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("the bnjax command does without pandas", name=name)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return 0, 1 for an error, 2 for bad usage or 3 for an unanswered case."""
    arguments = parser().parse_args(argv)
    if argv is None:  # The process is the command's own.
        sys.meta_path.insert(0, _WithoutPandas())
    logging.basicConfig(format="bnjax: %(message)s")
    logging.getLogger("bnjax_service").setLevel(logging.INFO)
    try:
        code: int = arguments.run(arguments)
        sys.stdout.flush()
        return code
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python would report that again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (bnjax.Error, OSError) as error:
        print(f"bnjax: {printable(str(error))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
