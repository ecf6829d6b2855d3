"""MkDocs hooks: bring in the pages that lie outside docs/, and list the commands and known columns."""

import argparse
import os
import re
from pathlib import Path
from typing import Any
from unittest.mock import patch

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

from cellweave.cli import build_parser
from cellweave.io.tables import dialects

_ROOT = Path(__file__).parents[1]
_OUTSIDE = {"README.md": "index.md"} | {name: name for name in ("CHANGELOG.md", "CONTRIBUTING.md", "LICENSE")}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for name, place in _OUTSIDE.items():
        text = (_ROOT / name).read_text("utf-8").replace("](docs/", "](")
        files.append(File.generated(config, place, content=text))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    # In the repository those pages lie one folder further up than in the site.
    markdown = re.sub(r"\]\(\.\./((?:\.\./)*(?:CHANGELOG|CONTRIBUTING)\.md)", r"](\1", markdown)
    lists = {"commands": _commands, "columns": _columns}
    return re.sub("<!-- (commands|columns) -->", lambda found: lists[found[1]](), markdown)


def _columns() -> str:
    def line(title: str, names: list[str]) -> str:
        return f"- {title}: {', '.join(f'`{name}`' for name in dict.fromkeys(names) if name)}\n"

    roles = {"x": [name for own in dialects.DIALECTS for name in own.axis("x")]}
    for role, names in dialects.SHARED.items():
        roles[role] = " ".join([names, *(getattr(own, role, "") for own in dialects.DIALECTS)]).split()
    roles["a position or well"] = f"{dialects.POSITIONS} {dialects.FIELDS}".split()
    return "".join(line(f"For {role}", names) for role, names in roles.items())


def _commands() -> str:
    actions = build_parser()._actions
    (verbs,) = (action.choices for action in actions if isinstance(action, argparse._SubParsersAction))
    with patch.dict(os.environ, COLUMNS="90", NO_COLOR="1"):
        return "\n".join(f"## {name}\n\n```text\n{verb.format_help()}```\n" for name, verb in verbs.items())
