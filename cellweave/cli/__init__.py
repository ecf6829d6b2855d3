"""The command line. A verb is a module in `commands` with a docstring, `add_arguments` and `run`.

Every verb is imported to build the help, so each imports the heavy libraries inside `run`.
"""

import argparse
import gc
import locale
import logging
import pkgutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module

from cellweave._version import __version__
from cellweave.cli import commands
from cellweave.cli.summary import printable
from cellweave.errors import InputError, MissingExtraError


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "cellweave", description="Link cells across serial sections and through time."
    )
    parser.add_argument("--version", action="version", version=f"cellweave {__version__}")
    verbs = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for found in pkgutil.iter_modules(commands.__path__):
        module = import_module(f"{commands.__name__}.{found.name}")
        verb = verbs.add_parser(found.name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(verb)
        verb.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    arguments = build_parser().parse_args(argv)
    # These log each oddity of a damaged file, around the one message that we give.
    for library in ("tifffile", "roifile"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
    try:
        from cellweave._runtime import on_first_compile

        with on_first_compile(lambda: _say("compiling for this machine; this happens once and is cached")):
            arguments.run(arguments)
    except (InputError, MissingExtraError) as error:
        _say(f"error: {error}")
    except BrokenPipeError:
        pass
    except OSError as error:
        _say(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")
    except MemoryError as error:
        _say(f"error: out of memory. {error}")
    except KeyboardInterrupt:
        _say("interrupted")
        return 130
    else:
        return 0
    return 1


def console() -> None:
    """The `cellweave` program. It spares the garbage collections among imports and at exit."""
    gc.set_threshold(100_000)
    # The order of the shell's * follows the user's language.
    with suppress(locale.Error):
        locale.setlocale(locale.LC_COLLATE, "")
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    status = main()
    gc.freeze()
    sys.exit(status)


def _say(message: str) -> None:
    print("cellweave:", printable(message), file=sys.stderr)
