"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

ProjectArgument = Annotated[Path, Argument(metavar="PROJECT", description="The project directory.", show_default=False)]
NewProjectArgument = Annotated[
    Path, Argument(metavar="PROJECT", description="The project directory; it is created if it does not exist.")
]
VerboseOption = Annotated[
    bool, Option("--verbose", description="Log debug messages, and also print the log to stderr.")
]
