"""Rewords pydantic's validation errors, since the page shows them to users."""

from collections.abc import Mapping
from typing import Any

# Message templates by error type. The placeholders are keys of the error's context.
MESSAGE_TEMPLATES = {
    "greater_than": "must be greater than {gt:,.15g}",
    "greater_than_equal": "must be at least {ge:,.15g}",
    "less_than": "must be less than {lt:,.15g}",
    "less_than_equal": "must be at most {le:,.15g}",
    "string_too_short": "must have a length of at least {min_length:,}",
    "string_too_long": "must have a length of at most {max_length:,}",
    "too_short": "must have a length of at least {min_length:,}",
    "too_long": "must have a length of at most {max_length:,}",
    **dict.fromkeys(["float_type", "float_parsing", "finite_number"], "must be a number"),
    **dict.fromkeys(["int_type", "int_parsing", "int_from_float"], "must be a whole number"),
}


def describe_validation_error(error: Mapping[str, Any]) -> str:
    """Return a message for one item of `ValidationError.errors()`. Missing and unknown keys are quoted exactly."""
    key = next((part for part in reversed(error["loc"]) if isinstance(part, str) and part != "[key]"), "value")
    if error["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        return f"the key {key!r} is unknown"
    if error["type"] == "missing":
        return f"{key!r} is required"
    name = key.replace("_", " ")
    if template := MESSAGE_TEMPLATES.get(error["type"]):
        return f"{name} {template.format_map(error.get('ctx', {}))}"
    reason = error["msg"].removeprefix("Value error, ")
    return f"invalid {name}: {reason[:1].lower()}{reason[1:]}"
