import json
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path
from typing import NamedTuple

import pytest
import typer
from pycocotools.coco import COCO

from app.cli.dispatch import commands
from app.cli.main import main
from tests.helpers.portable import wait_until, write_scenes
from tests.helpers.support import OMNILABEL, App, write_scene_boxes

ROOT = Path(__file__).parents[3]


class CommandResult(NamedTuple):
    exit_status: int
    stdout: str
    stderr: str


@pytest.fixture
def run_cli(capsys):
    def run_command(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        return CommandResult(exit_info.value.code or 0, *capsys.readouterr())

    return run_command


def test_import_train_predict_export_and_status(run_cli, tmp_path):
    project, photos = tmp_path / "project", tmp_path / "photos"
    ground_truth = write_scenes(photos, 4)
    boxes_path = write_scene_boxes(tmp_path / "boxes.json", dict(list(ground_truth.items())[:2]))
    (tmp_path / "weak.csv").write_text("image,label,x,y\n02.jpg,ball,100,100")
    assert run_cli("import", project, boxes_path, "--images", photos).exit_status == 0
    assert run_cli("import", project, tmp_path / "weak.csv").exit_status == 0

    training = subprocess.run(
        [OMNILABEL, "train", project, "--minutes", "0.25", "--seed", "3"], capture_output=True, text=True
    )
    assert "Trained" in training.stdout, training.stderr
    run_cli("predict", project, photos, "--out", tmp_path / "predictions.json", "--min-score", 0)
    predictions = COCO(tmp_path / "predictions.json")
    assert len(predictions.imgs) == 4 and predictions.anns
    assert all(0 <= box["score"] <= 1 for box in predictions.anns.values())

    export = run_cli("export", project, tmp_path / "all.json", "--labels", "all")
    assert "Excluded 1 image: unlabelled" in export.stdout
    assert [box["evidence"] for box in COCO(tmp_path / "all.json").imgToAnns[3]] == ["point"]
    status = json.loads(run_cli("status", project, "--json").stdout.partition("index created!\n")[2])
    assert status["worker"]["steps"] > 0 and status["totals"]["finished"] == 3
    assert "2 boxed, 1 weak" in run_cli("status", project).stdout


@pytest.mark.parametrize(
    ("command_line", "cause"),
    [
        ("status {tmp}/absent", "is not a project"),
        ("import {project} {tmp}/absent", "does not exist"),
        ("train {project} --minutes 1", "box or click the objects"),
        ("train {project} --minutes nan", "--minutes"),
        ("train {project} --minutes 1 --recipe other", "no recipe 'other'"),
        ("predict {project} {tmp} --out {tmp}/a.json", "no model yet"),
        ("export {project} {tmp}/a.json --format yolo", "YOLO cannot be written as .json"),
        ("export-model {project} {tmp}/a.onnx", "no model yet"),
        ("start-from {tmp}/new {project}", "no model yet"),
    ],
)
def test_failure_prints_one_line_with_the_cause(run_cli, project, tmp_path, command_line, cause):
    exit_status, _, stderr = run_cli(*command_line.format(project=project.directory, tmp=tmp_path).split())
    assert exit_status != 0 and len(stderr.splitlines()) == 1 and cause in stderr


def test_dry_run_creates_no_project(run_cli, photos, tmp_path):
    assert "Added 4 images" in run_cli("import", tmp_path / "new", photos, "--dry-run").stdout
    assert not (tmp_path / "new").exists()


def test_saved_weights_are_found_without_the_hub(run_cli, tmp_path, monkeypatch):
    assert run_cli("weights", tmp_path).exit_status == 0
    monkeypatch.setenv("OMNILABEL_WEIGHTS", str(tmp_path))
    assert run_cli("doctor").stdout.count(f"is in {tmp_path}") == 2


def test_doctor_checks_the_kernel(run_cli):
    exit_status, stdout, _ = run_cli("doctor")
    assert exit_status == 0 and all(text in stdout for text in ("Device:", "Kernel:  native", "agrees", "Weights:"))


def test_all_commands_and_options_are_documented(run_cli):
    manual = (ROOT / "docs" / "commands.md").read_text()
    for name, command in typer.main.get_command(commands).commands.items():
        assert run_cli(name, "--help").exit_status == 0 and f"omnilabel {name}" in manual
        for option in (option for parameter in command.params for option in parameter.opts if option.startswith("--")):
            assert option in manual or option.replace("--", "--no-") in manual


def test_wheel_runs_outside_the_checkout(tmp_path):
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert "detector/kernel/sources/attention_cuda.cu" in names and not any(name.startswith("cuda/") for name in names)

    venv.create(tmp_path / "env")
    python = tmp_path / "env" / "bin" / "python"
    subprocess.run(
        [sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index", wheel], check=True
    )
    # Reuse this environment's dependencies, after the wheel on sys.path. The checkout stays off sys.path.
    next(tmp_path.glob("env/lib/*/site-packages")).joinpath("shared.pth").write_text(sysconfig.get_path("purelib"))
    with App("project", command=python.with_name("omnilabel"), cwd=tmp_path) as app:
        assert app.http.get("").status_code == app.http.get("ui/views/label.js").status_code == 200
        wait_until(lambda: app.get("overview")["worker"]["phase"] == "waiting", 120)
        assert app.get("overview")["worker"]["kernel"].startswith("native")
