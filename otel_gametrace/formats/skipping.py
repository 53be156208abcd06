"""The recordings that are left out of a result, by `--skip-broken` or in a folder, and why."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from otel_gametrace.errors import InvalidInputError, explaining_file_errors
from otel_gametrace.formats.base import Source


class Skipped:
    """Takes the errors of single recordings. Unless skipping is `allowed`, it raises them."""

    def __init__(self, allowed: bool = False) -> None:
        self.allowed = allowed
        # Each has the `file` by which the recording is known, and the `problem`.
        self.rows: list[dict[str, str]] = []
        # Warnings of what a folder holds and was not read. They fail nothing.
        self.notes: list[str] = []

    def add(self, name: str, error: InvalidInputError) -> None:
        if not self.allowed:
            raise error
        if (row := {"file": name, "problem": str(error)}) not in self.rows:
            self.rows.append(row)

    @contextmanager
    def if_broken(self, name: str) -> Iterator[None]:
        try:
            with explaining_file_errors():
                yield
        except InvalidInputError as error:
            self.add(name, error)

    def require(self, left: int) -> None:
        """A result of no recording at all would look like that of a quiet day."""
        if not left:
            raise InvalidInputError(f"no recording could be read. {self.rows[-1]['problem']}")

    def sound(self, sources: Sequence[Source]) -> list[Source]:
        """Reads each to its end, for work whose effects cannot be taken back."""
        if not self.allowed:
            return list(sources)
        kept = []
        for source in sources:
            with self.if_broken(source.name), source.named_in_errors():
                deque((entry.details() for entry in source.entries()), maxlen=0)
                kept.append(source)
        self.require(len(kept))
        return kept

    def warnings(self) -> list[str]:
        return list(dict.fromkeys(self.notes)) + [
            f"Left out {problem}" if problem.startswith(file) else f"Left out {file}: {problem}"
            for file, problem in map(dict.values, self.rows)
        ]

    def noted_in(self, report: dict[str, Any]) -> dict[str, Any]:
        """The report with the key `skipped`. One that lacks a recording has not passed."""
        if warnings := self.warnings():
            report = report | {"warnings": warnings + report["warnings"]}
        if not self.allowed:
            return report
        report = report | {"skipped": self.rows}
        if self.rows and "passed" in report:
            report["passed"] = False
        if self.rows and "problems" in report:
            report["problems"] = [*report["problems"], self.conclusion()]
        return report

    def conclusion(self) -> str:
        return f"Broken or unreadable, and left out: {', '.join(it['file'] for it in self.rows)}."
