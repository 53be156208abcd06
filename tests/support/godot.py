"""Runs GDScript in the headless Godot that scripts/install-godot.sh has provided."""

import atexit
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path

import pytest

from tests.support.needs import ROOT

CLIENT = ROOT / "clients" / "godot"
PROGRAM = ROOT / "tests" / "clients" / "godot" / "program.gd"
_SETTINGS = """config_version=5
[application]
run/flush_stdout_on_print=true
[debug]
file_logging/enable_file_logging.pc=false
"""


def engine():
    """Godot's version cannot be pinned, so its absence is a skip in CI too."""
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    path = caches / "otel-gametrace" / "tools" / "godot" / "godot"
    if not path.exists():
        pytest.skip("GODOT IS NOT TESTED: it is not installed. Run scripts/install-godot.sh.")
    return str(path)


def new_project(folder):
    """Makes a project that has only the addon, and returns the command that runs it."""
    shutil.copytree(CLIENT / "addons", folder / "addons")
    (folder / "project.godot").write_text(_SETTINGS)
    return [engine(), "--headless", "--path", str(folder)]


@cache
def command(runtime="godot") -> list[str]:
    """The test program. Godot changes to the project's folder, so give it absolute paths."""
    folder = Path(tempfile.mkdtemp(prefix="godot-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    shutil.copy(PROGRAM, folder)
    return [*new_project(folder), "--script", "program.gd", "--"]


def environment(folder):
    """An environment in which Godot keeps a project's logs and `user://` in this folder."""
    return os.environ | {"XDG_DATA_HOME": str(folder)}
