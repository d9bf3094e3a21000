"""Export of the stored labels, without boxing."""

from app.common.progress import ignore_progress
from app.project.export import write_dataset


def export_dataset(store, options, target, progress=ignore_progress):
    """Export to `target`, and return the lines of the summary."""
    return list(write_dataset(store, options, target, progress).format_lines())
