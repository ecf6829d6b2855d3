"""Run every benchmark, each in a process of its own, and print the figures that the docs give."""

import subprocess
import sys

BENCHMARKS = (
    "sections",
    "timelapse",
    "embedding",
    "ablation",
    "registration",
    "volume",
    "files",
    "hosts",
    "review",
)

failed = []
for name in BENCHMARKS:
    print(f"# {name}\n", flush=True)
    if subprocess.run([sys.executable, "-m", f"bench.{name}"], check=False).returncode:
        failed.append(name)
sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
