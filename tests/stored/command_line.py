"""Lists the names that the command line accepts. Typer derives them from function and parameter names."""

from enum import EnumType

import typer

from app.cli.dispatch import commands


def describe_parameter(parameter, position):
    """Return each accepted spelling of `parameter`. A positional argument is identified by its position alone."""
    is_option = parameter.opts[0].startswith("-")
    names = [*parameter.opts, *parameter.secondary_opts] if is_option else [f"argument {position}"]
    value_type = parameter.type_descriptor.annotation
    choices = value_type if isinstance(value_type, EnumType) else ()
    return [*names, *(f"{names[0]}={choice.value}" for choice in choices)]


def describe_commands():
    return {
        name: [
            text
            for position, parameter in enumerate(command.params)
            for text in describe_parameter(parameter, position)
        ]
        for name, command in typer.main.get_command(commands).commands.items()
    }
