"""Finds .NET and Mono, and builds the C# client's test program when its sources have changed."""

import hashlib
import os
import shutil
import subprocess
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from tests.support.needs import ROOT, missing

CLIENT = ROOT / "clients" / "csharp"
PROGRAM = ROOT / "tests" / "clients" / "csharp"
BUILDS = ROOT / ".csharp_cache"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
TOOLS = CACHE / "otel-gametrace" / "tools" / "dotnet"
NO_BUILD_OUTPUT = shutil.ignore_patterns("bin", "obj")


def tool(name):
    """The path of `dotnet` or `mono`: ours if scripts/install-csharp.sh has installed it."""
    ours = os.pathsep.join(map(str, (TOOLS / "lib" / "dotnet", TOOLS / "bin")))
    found = shutil.which(name, path=ours) or shutil.which(name)
    return found or missing(f"{name} is not installed; run scripts/install-csharp.sh")


def dotnet(*arguments, folder):
    """Runs a command of the SDK that builds, with no telemetry, and leaves no server behind."""
    quiet = ("CLI_TELEMETRY_OPTOUT", "NOLOGO", "CLI_WORKLOAD_UPDATE_NOTIFY_DISABLE")
    settings = {f"DOTNET_{name}": "true" for name in (*quiet, "SYSTEM_GLOBALIZATION_INVARIANT")}
    settings |= {
        "DOTNET_GENERATE_ASPNET_CERTIFICATE": "false",
        "NUGET_PACKAGES": f"{folder}/.nuget",
    }
    options = ["-c", "Release", "--disable-build-servers", "-p:NuGetAudit=false"]
    done = subprocess.run(
        [tool("dotnet"), *map(str, arguments), *options],
        cwd=folder,
        env=os.environ | settings,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout + done.stderr


@cache
def built(*options):
    """The folder with the test program's builds. `options` go to `dotnet build`."""
    sources = sorted([*(CLIENT / "Runtime").glob("*.cs"), *PROGRAM.glob("*.cs*")])
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, sources)) + repr(options).encode())
    target = BUILDS / digest.hexdigest()[:16]
    if not target.exists():
        BUILDS.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=BUILDS) as draft:
            for folder in (CLIENT, PROGRAM):
                copy = Path(draft, folder.relative_to(ROOT))
                shutil.copytree(folder, copy, ignore=NO_BUILD_OUTPUT)
            shutil.copy(CLIENT / "Project~" / "nuget.config", copy)
            dotnet("build", *options, folder=copy)
            with suppress(OSError):  # Another worker was quicker.
                (copy / "bin" / "Release").rename(target)
    return target


def command(runtime):
    """The test program on "mono" or "dotnet"."""
    framework = {"mono": "netstandard2.1", "dotnet": "net8.0"}[runtime]
    return [tool(runtime), str(built() / framework / "Play.dll")]
