"""Helpers that the Project tab's forms share: the result box, and the conversion of errors to messages."""

import logging
from collections.abc import Callable
from pathlib import Path

import gradio as gr
from pydantic import ValidationError

from app.common.report import Report
from app.web.validation_messages import describe_validation_error
from detector.data.errors import PartialCompletionError, UserError

logger = logging.getLogger(__name__)


def create_result_box(label: str, elem_id: str) -> gr.Textbox:
    """Return a read-only text box for results. Gradio's toasts and Markdown would render users' names as HTML."""
    return gr.Textbox(
        label=label, container=False, interactive=False, max_lines=12, elem_id=elem_id, elem_classes="outcome"
    )


def parse_path(text: str) -> Path:
    text = text.strip().strip("\"'")  # Windows' "Copy as path" adds quotes
    if not text:
        raise UserError("enter the path of a directory first")
    return Path(text).expanduser()


def format_report(report: Report) -> str:
    return "\n".join(report.format_lines())


def run_action[Result](action: Callable[[], Result], on_error: Callable[[str], Result]) -> Result:
    """Return the result of `action` or, after an expected error, that of `on_error` for the error's message."""
    try:
        return action()
    except PartialCompletionError as error:
        return on_error(f"The operation was interrupted: {error}.")
    except ValidationError as error:
        return on_error(f"Nothing was changed: {describe_validation_error(error.errors()[0])}.")
    except (UserError, OSError) as error:
        return on_error(f"Nothing was changed: {error}.")
    except Exception:
        logger.exception("A form action failed")  # Gradio prints the traceback, but does not log it
        raise


def run_text_action(action: Callable[[], str]) -> str:
    """Return the message of `action`, or that of its expected error."""
    return run_action(action, str)
