"""The entry point of the `omnilabel` command."""

from app.cli.interrupts import exit_on_interrupt


def main(arguments: list[str] | None = None) -> None:
    with exit_on_interrupt():
        from app.cli.dispatch import run_command
    run_command(arguments)
