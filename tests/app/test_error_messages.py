import ast
import re
from pathlib import Path

from detector.data.errors import UserError, format_for_cli

ROOT = Path(__file__).parents[2]
WEB_VISIBLE_SOURCES = [
    "app/formats/**/*.py",
    "app/web/**/*.py",
    "app/processes/*.py",
    "app/project/backup.py",
    "db/**/*.py",
    "detector/data/*.py",
]


def test_errors_shown_on_the_page_mention_no_option_or_command():
    messages = [
        ast.unparse(node.exc.args[0])
        for pattern in WEB_VISIBLE_SOURCES
        for path in ROOT.glob(pattern)
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Raise) and isinstance(node.exc, ast.Call) and node.exc.args
    ]
    assert len(messages) > 50
    assert [message for message in messages if re.search(r"--[a-z]|`omnilabel ", message)] == []


def test_format_for_cli_appends_hint_of_wrapped_error():
    error = UserError("a.json: the name is ambiguous")
    error.__cause__ = UserError("the name is ambiguous", cli_hint="use --images")
    assert format_for_cli(error) == "a.json: the name is ambiguous; use --images"
