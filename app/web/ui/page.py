"""The Gradio page: the top bar and the tabs. Views that draw or poll are plain JavaScript modules in `static`."""

from collections.abc import Sequence
from pathlib import Path

import gradio as gr

from app.web.ui import export_tab, project_tab
from app.web.workspace import Workspace

TEMPLATES = Path(__file__).parents[1] / "templates"
UPLOAD_TTL_SECONDS = 3600
TAB_VIEWS = ("label", "images", "live", "review", "accuracy", "plan", "team", "predict")

# System fonts, because the default theme's fonts would be fetched from the internet.
THEME = gr.themes.Default(
    primary_hue="indigo",
    neutral_hue="slate",
    font=[gr.themes.Font(name) for name in ("system-ui", "Segoe UI", "Roboto", "sans-serif")],
    font_mono=[gr.themes.Font(name) for name in ("ui-monospace", "monospace")],
).set(
    button_large_text_size="14px",
    button_primary_background_fill="*primary_600",
    button_primary_background_fill_dark="*primary_500",
)


def _format_import(name: str) -> str:
    return f"import(new URL('ui/views/{name}.js', document.baseURI))"


def _read_template(name: str) -> str:
    return (TEMPLATES / f"{name}.html").read_text(encoding="utf-8")


def _add_view(name: str, preloaded_views: Sequence[str] = (), extra_html: str = "") -> None:
    """Add the template and script `name`. User text enters only through `textContent`, never Gradio's templating."""
    mount_script = f"{_format_import(name)}.then((view) => view.mount(element))"
    gr.HTML(
        html_template=_read_template(name) + extra_html,
        js_on_load=";".join([mount_script, *map(_format_import, preloaded_views)]),
        apply_default_css=False,
        elem_id=f"{name}-view",
    )


def build_page(workspace: Workspace) -> gr.Blocks:
    cache_cleanup = (UPLOAD_TTL_SECONDS, UPLOAD_TTL_SECONDS)  # interval and maximum age
    page = gr.Blocks(title="omnilabel", analytics_enabled=False, fill_width=True, delete_cache=cache_cleanup)
    with page:
        # A browser never retries a failed import, so a tab that is first opened during an outage must not need one.
        # The Refine view has no tab: the view that opens it instantiates its <template>.
        _add_view("top_bar", preloaded_views=(*TAB_VIEWS, "welcome"), extra_html=_read_template("refine"))
        with gr.Tabs(elem_id="tabs"):
            for name in TAB_VIEWS:
                with gr.Tab(name.title(), elem_id=f"{name}-tab", render_children=name == "label"):
                    _add_view(name)
            with gr.Tab("Export", elem_id="export-tab") as tab:
                export_tab.build_export_tab(workspace, tab)
            with gr.Tab("Project", elem_id="project-tab") as tab:
                _add_view("welcome")
                project_tab.build_project_tab(workspace, tab)
    return page
