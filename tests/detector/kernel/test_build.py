import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from torch.utils import cpp_extension

from detector.kernel import build
from tests.helpers.portable import wait_until

CHECK_SCRIPT = """
import torch
from detector.kernel import check, load_kernel
print(load_kernel("cpu").description)
errors = check.measure_max_errors(torch.device("cpu"))
assert all(error <= check.TOLERANCE[dtype] for dtype, error in errors.items())
"""


def start_script(cache_directory, script=CHECK_SCRIPT, **variables):
    return subprocess.Popen(
        [sys.executable, "-c", script],
        env={**os.environ, "OMNILABEL_CACHE": str(cache_directory), **variables},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )


def run_script(cache_directory, script=CHECK_SCRIPT, **variables):
    """Return the script's stdout and stderr."""
    process = start_script(cache_directory, script, **variables)
    output, _ = process.communicate(timeout=240)
    assert process.returncode == 0, output
    return output


def test_missing_compiler_falls_back_to_pytorch_and_prints_only_the_cause(tmp_path):
    output = run_script(tmp_path, CXX="absent++", CUDA_HOME=str(tmp_path), CUDA_VISIBLE_DEVICES="")
    assert "plain PyTorch, which is slower, because there is no C++ compiler" in output
    assert "No CUDA runtime" not in output


def test_failed_build_writes_compiler_log(tmp_path):
    use_invalid_flag = """
from detector.kernel import build
build.get_cpu_target = lambda: build.BuildTarget("attention_cpu.cpp", ["--nonsense"])
"""
    assert "the build failed" in run_script(tmp_path, use_invalid_flag + CHECK_SCRIPT)
    assert "--nonsense" in next(tmp_path.glob("kernels/*.log")).read_text()


def test_build_succeeds_after_interruption_and_is_cached_per_cpu_capability(tmp_path):
    with start_script(tmp_path, ATEN_CPU_CAPABILITY="default") as interrupted_process:
        wait_until(lambda: list(tmp_path.glob("kernels/build-*/build.ninja")), 60)
        with suppress(ProcessLookupError):
            os.killpg(interrupted_process.pid, signal.SIGKILL)
    assert "native (CPU, DEFAULT)" in run_script(tmp_path, ATEN_CPU_CAPABILITY="default")
    (library_path,) = tmp_path.glob("kernels/*.so")
    has_same_capability = torch.backends.cpu.get_cpu_capability() == "DEFAULT"
    assert (library_path.name == build.get_cpu_target().library.name) == has_same_capability


@pytest.mark.skipif(torch.backends.cpu.get_cpu_capability() != "AVX512", reason="needs a CPU with AVX-512")
def test_avx2_kernel_replaces_corrupt_library_and_matches_reference(tmp_path):
    write_corrupt_library = """
from detector.kernel import build
library_path = build.get_cpu_target().library
library_path.parent.mkdir()
library_path.write_text("x")
"""
    output = run_script(tmp_path, write_corrupt_library + CHECK_SCRIPT, ATEN_CPU_CAPABILITY="avx2")
    assert "native (CPU, AVX2)" in output


@pytest.mark.skipif(
    not (torch.version.cuda and Path(cpp_extension.CUDA_HOME or "", "include", "cuda_runtime.h").exists()),
    reason="needs a CUDA build of torch, and CUDA_HOME",
)
def test_cuda_kernel_builds_and_registers_for_sm75_and_sm90(tmp_path):
    # Without a GPU, only this private function can show that a CUDA kernel is registered.
    script = """
import torch
from detector.kernel import build
sm75, sm90 = build.get_cuda_target((7, 5)), build.get_cuda_target((9, 0))
build.load_library(build.BuildTarget(sm75.source, sorted({*sm75.flags, *sm90.flags})))
assert torch._C._dispatch_has_kernel_for_dispatch_key("omnilabel::deformable_attention_backward", "CUDA")
"""
    run_script(tmp_path, script)
