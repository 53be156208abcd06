"""A report for people: lines of text, Markdown for a CI summary, and JUnit XML."""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from xml.etree import ElementTree

from otel_gametrace.rules.findings import Finding, counted
from otel_gametrace.text import printable

Report = Mapping[str, Any]


def score(report: Report) -> str:
    findings = report["findings"]
    return f"{sum(each['passed'] for each in findings)} of {len(findings)} rules passed."


def run_lines(finding: Mapping[str, Any]) -> Iterator[str]:
    """One line for each run that a finding names."""
    for run in finding["runs"]:
        place = [run.get("file"), _identity(run) or f"entry {run['sequence']}"]
        place += [None if run["tick"] is None else f"tick {run['tick']}"]
        place += [run["traceId"] and f"trace {run['traceId']}"]
        yield printable(f"{', '.join(filter(None, place))}: {run['reason']}")
    yield from _more(finding)


def markdown(report: Report) -> Iterator[str]:
    yield f"## gametrace evaluate: {'passed' if report['passed'] else 'FAILED'}"
    yield from ("", score(report))
    failed = [each for each in report["findings"] if not each["passed"]]
    if report["findings"]:
        yield from ("", "| Result | Rule | Finding |", "|---|---|---|")
    for each in failed + [each for each in report["findings"] if each["passed"]]:
        result = "pass" if each["passed"] else "**FAIL**"
        yield f"| {result} | {code(each['ruleId'])} | {code(each['message'])} |"
    for each in failed:
        if each["runs"]:
            yield from ("", f"### {code(each['ruleId'], in_table=False)}", "")
            yield from _runs_table(each)
    yield from markdown_list("Warnings", report["warnings"])


def markdown_list(heading: str, texts: list[str]) -> Iterator[str]:
    if texts:
        yield from ("", f"### {heading}", "")
        yield from (f"- {code(each, in_table=False)}" for each in texts)


def junit(report: Report) -> bytes:
    """One test case for each finding."""
    findings = report["findings"]
    failures = sum(not each["passed"] for each in findings)
    counts = {"tests": str(len(findings)), "failures": str(failures), "errors": "0", "time": "0"}
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", counts, name="gametrace", skipped="0")
    for each in findings:
        name, message = printable(each["ruleId"]), printable(each["message"])
        case = ElementTree.SubElement(suite, "testcase", classname="gametrace", name=name, time="0")
        if each["passed"]:
            ElementTree.SubElement(case, "system-out").text = message
        else:
            failure = ElementTree.SubElement(case, "failure", message=message, type="rule")
            failure.text = "\n".join([message, *run_lines(each)])
    if report["warnings"]:
        warnings = "\n".join(map(printable, report["warnings"]))
        ElementTree.SubElement(suite, "system-err").text = warnings
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
    return document + b"\n"


def _runs_table(finding: Finding) -> Iterator[str]:
    several = "file" in finding["runs"][0]
    header = ["Recording"] * several + ["Run", "Tick", "Trace", "What happened"]
    yield f"| {' | '.join(header)} |"
    yield "|---" * len(header) + "|"
    for run in finding["runs"]:
        cells = [run.get("file")] * several + [_identity(run), run["tick"], run["traceId"]]
        yield f"| {' | '.join(map(code, [*cells, run['reason']]))} |"
    for line in _more(finding):
        yield from ("", line)


def _identity(run: dict[str, Any]) -> str:
    return "/".join(filter(None, (run["sessionId"], run["actorId"], run["inputId"])))


def _more(finding: Mapping[str, Any]) -> Iterator[str]:
    if others := finding["runCount"] - len(finding["runs"]):
        yield f"and {counted(others, 'more run')}"


def code(value: object, in_table: bool = True) -> str:
    """Only in a code span is text safe from links, mentions and emoji as well as from markup."""
    if value is None or value == "":
        return ""
    text = printable(str(value))
    if in_table:
        # Renderers disagree about a bar after a backslash, so those two are kept apart.
        text = text.replace("\\|", "\\ |").replace("|", "\\|")
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if len(fence) > 1 else f"`{text}`"
