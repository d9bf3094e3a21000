"""The Export tab: the export options, a preview of what they include and exclude, and the download links."""

from typing import Any, Final
from urllib.parse import urlencode

import gradio as gr

from app.formats.base.items import ExportOptions, Format, LabelSelection
from app.formats.exporter.pipeline import LABELS_ONLY_SUFFIXES
from app.formats.exporter.snapshot import Snapshot
from app.formats.exporter.summary import ExportSummary
from app.operations.export import box_missing_images
from app.processes.jobs import report_progress
from app.web.ui.forms import run_text_action
from app.web.workspace import Workspace
from db.store import Store

FORMAT_CHOICES = [
    ("COCO", Format.COCO.value),
    ("YOLO", Format.YOLO.value),
    ("RF-DETR", Format.RFDETR.value),
    ("Hugging Face", Format.HUGGINGFACE.value),
    ("Pascal VOC", Format.VOC.value),
    ("COCO panoptic", Format.PANOPTIC.value),
    ("CSV, with weak labels", Format.CSV.value),
]
LABEL_CHOICES = [("With pseudo-labels", LabelSelection.ALL.value), ("Human boxes only", LabelSelection.HUMAN.value)]
COCO_FORMATS = (Format.COCO, Format.RFDETR)
LINK_TARGET: Final = "_blank"  # the error response of a failed download must not replace the page
# Runs after a long job, when the browser would block a new tab. With `download`, an error does not replace the page.
START_DOWNLOAD_JS = (
    "(link) => { if (link) Object.assign(document.createElement('a'), {href: link, download: ''}).click() }"
)


def build_export_tab(workspace: Workspace, tab: gr.Tab) -> None:
    with gr.Row(elem_classes="sheet"):
        with gr.Column(elem_classes="card", scale=3):
            _build_dataset_form(workspace, tab)
        with gr.Column(elem_classes="card", scale=2):
            _build_model_download(workspace, tab)


def _build_model_download(workspace: Workspace, tab: gr.Tab) -> None:
    gr.Markdown(
        "## Export the model\nOne ONNX file with the backbone and the class names. It takes an image, returns"
        " boxes, and needs only onnxruntime. The conversion takes up to a minute."
    )
    button = gr.Button("Download the model", link="api/model", link_target=LINK_TARGET, elem_id="download-model")

    def refresh_model_button() -> gr.Button:
        has_model = workspace.store.latest_model.exists()
        return gr.Button("Download the model" if has_model else "There is no model yet", interactive=has_model)

    tab.select(refresh_model_button, None, button, show_progress="hidden")


def _create_checkbox(label: str) -> gr.Checkbox:
    return gr.Checkbox(label=label, container=False, elem_classes="plain flag", min_width=0)


def _format_download_link(options: ExportOptions) -> str:
    query = {
        "format": options.format.value,
        "labels": options.labels.value,
        "suffix": "zip" if options.with_images else LABELS_ONLY_SUFFIXES[options.format].removeprefix("."),
        "unlabelled": options.include_unlabelled,
        "min_expected_iou": options.min_expected_iou,
        "partial": options.include_partial,
        "first_category": options.first_category,
        "masks": options.with_masks,
        "keep_metadata": options.keep_metadata,
        # An incomplete download has a different file name, so the browser cannot overwrite a complete one.
        "allow_incomplete": True,
    }
    return f"api/export?{urlencode(query)}"


def _parse_options(
    format_name: str,
    label_selection: str,
    min_expected_iou: float | None,
    is_labels_only: bool,
    include_unlabelled: bool,
    is_zero_based: bool,
    with_masks: bool,
    keep_metadata: bool,
    include_partial: bool,
) -> ExportOptions:
    """Convert the values of the form's inputs."""
    dataset_format = Format(format_name)
    return ExportOptions(
        format=dataset_format,
        labels=LabelSelection(label_selection),
        include_unlabelled=include_unlabelled,
        with_images=not (is_labels_only and dataset_format in LABELS_ONLY_SUFFIXES),
        first_category=0 if is_zero_based and dataset_format in COCO_FORMATS else 1,
        with_masks=with_masks,
        keep_metadata=keep_metadata,
        min_expected_iou=min_expected_iou or 0,
        include_partial=include_partial,
    )


def _estimate_summary(store: Store, options: ExportOptions) -> ExportSummary:
    with store.read_transaction() as session:
        return Snapshot(session, store.directory, options).estimate_summary(store.latest_model.exists())


def _describe_summary(summary: ExportSummary) -> str:
    lines = list(summary.format_lines())
    if not (summary.images or summary.unboxed_count):
        relink_hint, label_hint = "relink the images on the Project tab", "submit some images on the Label tab"
        has_submitted = any(
            count and reason not in ("unlabelled", "draft") for reason, count in summary.excluded_counts.items()
        )
        hint = relink_hint if summary.unreadable_count else "every image is excluded" if has_submitted else label_hint
        lines.insert(0, f"Nothing to export yet: {hint}.")
    return "\n".join(lines)


def _build_dataset_form(workspace: Workspace, tab: gr.Tab) -> None:
    gr.Markdown("## Export the dataset")
    format_radio = gr.Radio(FORMAT_CHOICES, value=Format.COCO.value, label="Format")
    labels_radio = gr.Radio(
        LABEL_CHOICES,
        value=LabelSelection.ALL.value,
        label="Labels",
        info="Pseudo-labels give boxes to clicked, counted and tagged images. Each is marked, with its expected IoU.",
    )
    iou_slider = gr.Slider(
        0,
        1,
        0,
        step=0.05,
        label="Minimum expected IoU",
        info="An image with a worse pseudo-label is left out whole, so that no object becomes background.",
    )
    with gr.Row():
        labels_only_checkbox = _create_checkbox("Labels only")
        unlabelled_checkbox = _create_checkbox("Unlabelled images")
        zero_based_checkbox = _create_checkbox("Category ids from 0")
    with gr.Row():
        masks_checkbox = _create_checkbox("With masks")
        metadata_checkbox = _create_checkbox("Keep GPS and EXIF")
        partial_checkbox = _create_checkbox("Partially labelled images")
    summary_box = gr.Textbox(label="In this export", interactive=False, lines=3, elem_id="export-summary")
    download_button = gr.Button(
        "Download", variant="primary", link="api/export", link_target=LINK_TARGET, elem_id="download"
    )
    boxing_button = gr.Button("Box and download", variant="primary", visible=False, elem_id="box-and-download")
    ready_link = gr.Textbox(visible=False)

    def render_preview(options: ExportOptions, boxing_error: str = "") -> list[object]:
        """Return updates for `preview_outputs`. After `boxing_error`, the other images can still be downloaded."""
        summary = _estimate_summary(workspace.store, options)
        needs_boxing = bool(summary.unboxed_count)
        if boxing_error:
            summary.excluded_counts[boxing_error] += summary.unboxed_count
            summary.unboxed_count = 0
        link = _format_download_link(options)
        return [
            _describe_summary(summary),
            gr.Button(link=link, interactive=bool(summary.images), visible=not summary.unboxed_count),
            gr.Button(visible=needs_boxing),
        ]

    def preview_export(*values: Any) -> list[object]:
        """Return updates for `preview_outputs`, and then for the options that depend on the format."""
        options = _parse_options(*values)
        workspace.jobs.warm_up()
        return [
            *render_preview(options),
            gr.Radio(interactive=options.format != Format.CSV),
            gr.Slider(visible=options.includes_pseudo_labels),
            gr.Checkbox(interactive=options.format in LABELS_ONLY_SUFFIXES),
            gr.Checkbox(interactive=options.format in COCO_FORMATS),
            gr.Checkbox(interactive=options.with_images),
        ]

    def box_images(progress: gr.Progress = gr.Progress(), *values: Any) -> list[object]:
        """Return updates for `preview_outputs`, and the link to download if boxing succeeded."""

        def show_progress(description: str, completed: int, total: int) -> None:
            progress((completed, total), description, unit="images")

        options = _parse_options(*values)
        boxing_error = run_text_action(
            lambda: workspace.jobs.run(box_missing_images, workspace.store, report_progress, on_progress=show_progress)
        )
        has_images = not boxing_error and _estimate_summary(workspace.store, options).images
        return [
            *render_preview(options, boxing_error.rstrip(".")),
            _format_download_link(options) if has_images else "",
        ]

    inputs: list[Any] = [
        format_radio,
        labels_radio,
        iou_slider,
        labels_only_checkbox,
        unlabelled_checkbox,
        zero_based_checkbox,
        masks_checkbox,
        metadata_checkbox,
        partial_checkbox,
    ]
    preview_outputs = [summary_box, download_button, boxing_button]
    outputs = [*preview_outputs, labels_radio, iou_slider, labels_only_checkbox, zero_based_checkbox, metadata_checkbox]
    triggers = [tab.select, *(component.change for component in inputs)]
    gr.on(triggers, preview_export, inputs, outputs, trigger_mode="always_last", show_progress="hidden")
    boxing = boxing_button.click(box_images, inputs, [*preview_outputs, ready_link], show_progress_on=summary_box)
    boxing.success(None, ready_link, js=START_DOWNLOAD_JS)
