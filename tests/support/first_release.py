"""The first release's command, taken from this checkout's history."""

import io
import shutil
import subprocess
import sys
import tarfile

from tests.support.needs import ROOT, missing

FIRST_RELEASE = "d462474"


def unpack(folder, *paths):
    """Puts its package, and any other `paths` of it, into `folder`."""
    git = shutil.which("git") or missing("the first release is taken from git")
    command = [git, "archive", FIRST_RELEASE, "otel_gametrace", *paths]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True, timeout=120)
    if archive.returncode:
        missing("the first release is taken from a checkout with its history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        for member in filter(tarfile.TarInfo.isfile, files):
            (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
            (folder / member.name).write_bytes(files.extractfile(member).read())


def first_release(folder, *arguments):
    """Unpacks it into `folder`, and runs it there."""
    unpack(folder)
    command = [sys.executable, "-m", "otel_gametrace", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, timeout=120)
