"""The commands that start each writer's test program, for the tests and the benchmark."""

import sys

from tests.support.needs import ROOT

CLIENTS = ["mono", "dotnet", "godot"]


def command(runtime):
    if runtime == "python":
        return [sys.executable, str(ROOT / "tests" / "clients" / "play.py")]
    from tests.support import csharp, godot

    return (godot if runtime == "godot" else csharp).command(runtime)
