"""Writes docs/commands.md from `--help`, and docs/api.md from the docstrings.

From the checkout: python -m scripts.reference
"""

import inspect
import re
from collections import defaultdict
from functools import cached_property
from pathlib import Path

import typer

import otel_gametrace as gt
from otel_gametrace import bench, cli, testing

DOCS = Path(__file__).resolve().parents[1] / "docs"
NOTICE = "<!-- Made by `python -m scripts.reference`. Change the source, not this page. -->"
_PROPERTIES = (property, cached_property)

# A name that is in none of these comes under the last.
SECTIONS = {
    "Recording": "record Recorder Run ModelCall ToolCall Approval Capture Receipt",
    "Worlds": "watch JsonWorld World Mutation Outcome world_hash",
    "Speech and media": "RealtimeTimings MediaRequest",
    "Your own OpenTelemetry": "GameTraceSpanProcessor Event RecordAllSampler SystemIdGenerator",
    "Reading": """read Recording RecordedRun RecordedModelCall RecordedToolCall RecordedMutation
        RecordedScore""",
    "The commands as functions": """show blame summarize perf sql rerun Rerun replay diff effects
        evaluate compare verify""",
    "Results": "",
}


def commands_page():
    commands = typer.main.get_command(cli._app([])).commands
    users = defaultdict(list)
    for name in cli.COMMANDS:
        for each in commands[name].params:
            users[_row(each)].append(name)
    shared = {row for row, names in users.items() if len(names) > 2 and row[0].startswith("`-")}
    yield from ("# Commands", "", NOTICE, "")
    yield (
        "A command exits 0 if all is well, 2 if valid input fails its check, and 1 for an error. "
        "[Inputs and results](inputs.md) says what else they have in common."
    )
    for purpose, group in cli.PURPOSES.items():
        yield from ("", f"## {purpose}")
        for name, (_, example) in group.items():
            rows = [*map(_row, commands[name].params)]
            yield from ("", f"### {name}", "", inspect.cleandoc(commands[name].help), "")
            yield from (f"    gametrace {name} {example}", "")
            yield from (f"- {flag}: {text}" for flag, text in rows if (flag, text) not in shared)
            if also := [row[0].split()[0].strip("`") for row in rows if row in shared]:
                yield f"- [Shared](#shared-options): {', '.join(f'`{it}`' for it in also)}"
    yield from ("", "## Shared options", "")
    yield from (f"- {flag}: {text}" for flag, text in sorted(shared))


def _row(parameter):
    if parameter.param_type_name == "argument":
        return f"`{parameter.metavar or parameter.name.upper()}`", parameter.help
    flag, default = max(parameter.opts, key=len), parameter.default
    if parameter.is_flag:
        return f"`{flag}`", parameter.help
    usage, _ = parameter.get_help_record(typer.Context(typer.core.TyperCommand("")))
    choices = "".join(re.findall(r"[\w-]+(?:\|[\w-]+)+", usage))
    usual = "" if default is None else f" Default: {getattr(default, 'value', default)}."
    return f"`{flag} {parameter.metavar or choices or 'N'}`", parameter.help + usual


def api_page():
    yield from ("# Python API", "", NOTICE, "", "`import otel_gametrace as gt`")
    errors = [name for name in gt.__all__ if _is_error(getattr(gt, name))]
    sections = {title: names.split() for title, names in SECTIONS.items()} | {"Errors": errors}
    sections["Results"] = sorted(set(gt.__all__).difference(*sections.values()))
    for title, names in sections.items():
        yield from ("", f"## {title}")
        for name in names:
            yield from _entry(name, getattr(gt, name))
    for module in (testing, bench):
        yield from ("", f"## `{module.__name__}`")
        for name in module.__all__:
            if getattr(gt, name, None) is not (found := getattr(module, name)):
                yield from _entry(name, found)


def _is_error(found):
    return inspect.isclass(found) and issubclass(found, Exception)


def _entry(name, found):
    yield from ("", f"### {name}")
    if not inspect.isclass(found):
        yield from ("", f"`{name}{_signature(found)}`")
    elif fields := _fields(found):
        yield from ("", f"`{', '.join(fields)}`")
    elif "__init__" in vars(found) and found.__init__.__doc__:
        yield from ("", f"`{name}{_signature(found.__init__)}`")
    is_own = inspect.isclass(found) and "__init__" in vars(found) and not _fields(found)
    for text in filter(None, (found.__doc__, is_own and found.__init__.__doc__)):
        yield from ("", _prose(text))
    if inspect.isclass(found) and (members := [*_members(found)]):
        yield from ("", *members)


def _fields(shape):
    if issubclass(shape, dict):
        return list(shape.__annotations__)
    return list(getattr(shape, "__struct_fields__", getattr(shape, "__dataclass_fields__", ())))


def _members(shape):
    """Those that it inherits from a public class stand with that class."""
    bases = [it for it in shape.__mro__[1:] if it.__module__.startswith("otel_gametrace")]
    private = [base for base in bases if base.__name__ not in (*gt.__all__, *testing.__all__)]
    members = {name: it for base in (*private[::-1], shape) for name, it in vars(base).items()}
    for name, member in members.items():
        is_method, is_property = inspect.isfunction(member), isinstance(member, _PROPERTIES)
        if (is_method or is_property) and member.__doc__ and not name.startswith("_"):
            text = re.sub(r"\n(?=.)", "\n  ", _prose(member.__doc__))
            yield f"- `{name}{_signature(member) if is_method else ''}`: {text}"


def _signature(function):
    parameters = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]
    return re.sub(r"=<.*?>", "=...", str(inspect.Signature(parameters)))


def _prose(docstring):
    """Each argument under `Args:` becomes an item of a list."""
    text = inspect.cleandoc(docstring)
    text = re.sub(r"(?m)^Args:\n", "", text)
    text = re.sub(r"(?m)^    (\*{0,2}\w+(?:, \w+)*): ", r"- `\1`: ", text)
    return re.sub(r"(?m)^        (?=\S)", "  ", text)


def pages():
    made = {"commands.md": commands_page(), "api.md": api_page()}
    return {DOCS / name: "\n".join(lines) + "\n" for name, lines in made.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8", newline="\n")
