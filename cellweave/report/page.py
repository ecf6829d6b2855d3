"""Put the template, the scripts, BokehJS and a result's data into one page."""

import base64
import json
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cellweave.report.content import Result, cell_arrays, describe

_HERE = Path(__file__).parent
_SCRIPTS = ("alignment.js", "charts.js", "pair.js", "main.js")


def write_report(result: Result, path: Path, markers: pd.DataFrame | None = None) -> None:
    """Write the page for a `Tracks`. `markers` is its table of cells by marker, if it has one."""
    facts = describe(result, markers)
    head, tail = (_HERE / "page.html").read_bytes().split(b"<!-- content -->")
    with path.open("wb") as page:
        page.writelines([head, b"<style>", (_HERE / "page.css").read_bytes(), b"</style>\n"])
        page.write(_json_block("facts", facts))
        for name, values in cell_arrays(result).items():
            page.writelines(_array_block(name, values))
        for script in (*_bokeh_scripts(), *(_HERE / name for name in _SCRIPTS)):
            page.writelines([b"<script>", script.read_bytes(), b"</script>\n"])
        page.write(tail)


def _bokeh_scripts() -> list[Path]:
    """Found without importing Bokeh, which takes longer than linking a stack."""
    spec = find_spec("bokeh")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("the report needs bokeh: install Cellweave with its dependencies")
    folder = Path(spec.origin).parent / "server" / "static" / "js"
    return [folder / "bokeh.min.js", folder / "bokeh-api.min.js"]


def _json_block(name: str, value: Any) -> bytes:
    # With no "<", a file's or column's name cannot end the element.
    text = json.dumps(value, allow_nan=False).replace("<", "\\u003c")
    return f'<script type="application/json" id="{name}">{text}</script>\n'.encode()


def _array_block(name: str, values: np.ndarray) -> list[bytes]:
    start = f'<script type="text/plain" id="cell-{name}" data-type="{values.dtype.name}">'
    return [start.encode(), base64.b64encode(values.tobytes()), b"</script>\n"]
