"""`--help`, and Typer's complaints about a command line, in the user's language.

The texts are in `cli.po`. A flag's is `help-COMMAND-FLAG` if there is one, or else `help-KEY` for a flag declared with
`help=KEY`, or else `help-FLAG`. The layout is ours because Typer's cuts off a sentence that has no spaces to break at.
"""

import re
from collections import defaultdict
from typing import Any

from rich.console import Console
from typer.core import TyperCommand, TyperGroup

from addnorm.core.messages import Message, lookup, message, say, translate

_COMPLAINTS = {  # Typer has them only in English.
    "no-argument": r"Missing argument (?P<name>.+)\.",
    "no-option": r"Missing option (?P<name>.+)\.",
    "near-option": r"No such option: (?P<name>.+) \(Possible options: (?P<value>.+)\)",
    "unknown-option": r"No such option: (?P<name>.+)",
    "near-command": r"No such command (?P<name>.+)\. Did you mean (?P<value>.+)\?",
    "unknown-command": r"No such command (?P<name>.+)\.",
    "no-value": r"Option (?P<name>.+) requires an argument\.",
    "extra-value": r"Option (?P<name>.+) does not take a value\.",
    "extra-argument": r"Got unexpected extra argument\S* \((?P<value>.*)\)",
    "not-whole": r"Invalid value for (?P<name>\S+): .* valid integer.*",
    "too-small": r"Invalid value for (?P<name>\S+): .* greater than or equal to (?P<value>.+)",
    "too-large": r"Invalid value for (?P<name>\S+): .* less than or equal to (?P<value>.+)",
    "unreadable": r"Invalid value for (?P<name>\S+): \w+ (?P<value>.+) is not readable\.",
}


def complaint(text: str) -> Message:
    """Return one of Typer's usage errors as a message. One that is not known here stays in English."""
    for key, pattern in _COMPLAINTS.items():
        if found := re.fullmatch(pattern, text, re.DOTALL):
            parts = found.groupdict()
            return lookup("command-mistake", key, name=parts.get("name"), value=parts.get("value"))
    return Message(text)


def row(command: str, parameter: Any) -> tuple[str, str]:
    """Return how a flag or an argument is written, and what it is for."""
    name = max(parameter.opts, key=len).lstrip("-")
    if not (text := lookup("help", f"{command}-{name}")).id:
        text = lookup("help", name if name == "help" else parameter.help or name)
    if parameter.required:
        text = message("command-required", text=text)
    elif parameter.default is not None and not isinstance(parameter.default, bool):
        text = message("command-default", text=text, value=parameter.default)
    flags = ", ".join(sorted(word for word in [*parameter.opts, *parameter.secondary_opts] if word.startswith("-")))
    return f"{flags} {parameter.metavar or ''}".strip(), say(text)


def print_help(command: TyperCommand | TyperGroup, context: Any) -> None:
    """Print the usage, a panel for each group of commands or flags, and the examples."""
    from rich.panel import Panel
    from rich.table import Column, Table

    name, panels = command.name or "addnorm", defaultdict(list)
    for other in getattr(command, "commands", {}).values():
        if not other.hidden:
            panels[other.rich_help_panel].append((other.name, say(lookup("help-about", other.name))))
    for parameter in command.get_params(context):
        panels[getattr(parameter, "rich_help_panel", None) or parameter.param_type_name].append(row(name, parameter))

    console, width = Console(markup=False, highlight=False), max(len(a) for rows in panels.values() for a, _ in rows)
    usage = re.sub("[{}]", "", " ".join([context.command_path, *command.collect_usage_pieces(context)]))
    console.print(translate("command-usage", usage=usage), style="bold")
    console.print(f"\n{say(lookup('help-about', name))}\n")
    for title, rows in panels.items():
        table = Table.grid(Column(style="bold cyan", width=width + 2, no_wrap=True), Column(overflow="fold"))
        for cells in rows:
            table.add_row(*cells)
        console.print(Panel(table, title=say(lookup("help-panel", title)), title_align="left", border_style="dim"))
    console.print(f"\n{translate('command-examples')}", style="bold")
    for line in say(lookup("help-examples", name)).splitlines():
        console.print(f"  {line}", style="dim" if line.startswith("#") else "", soft_wrap=True)


class Command(TyperCommand):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        print_help(self, ctx)
