"""Measure the tables in the docs again, each in a process of its own, and rewrite them."""

import argparse
import sys
import traceback

from bench import pages
from bench.harness import in_fresh_process, timed


def main() -> None:
    known = pages.tables()
    parser = argparse.ArgumentParser(
        "python -m bench", description=__doc__, epilog=f"Tables: {', '.join(known)}"
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="a table, or a module for all of its tables")
    parser.add_argument("--print", action="store_true", help="leave the docs as they are")
    arguments = parser.parse_args()
    wanted = set(arguments.names or known)
    if unknown := wanted - {part for name in known for part in (name, name.split(".")[0])}:
        parser.error(f"no table is named {unknown.pop()}")
    failed = []
    for name in (name for name in known if wanted & {name, name.split(".")[0]}):
        try:
            seconds, table = timed(lambda name=name: in_fresh_process(pages.measure, name))
        except Exception:
            traceback.print_exc()
            failed.append(name)
            continue
        print(f"{name}, in {seconds:.0f} s\n\n{table}\n", flush=True)
        if not arguments.print:
            pages.write(name, table)
    sys.exit(f"failed, and left as they were: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
