"""Compiles the native kernels with ninja on first use, and caches the shared libraries."""

import hashlib
import logging
import os
import platform
import shutil
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import torch
from platformdirs import user_cache_path

_PACKAGED_SOURCES = Path(__file__).with_name("sources")
SOURCE_DIRECTORY = _PACKAGED_SOURCES if _PACKAGED_SOURCES.is_dir() else Path(__file__).parents[2] / "cuda"
STALE_BUILD_SECONDS = 3600

# Explicit instruction sets instead of -march=native: the flags are part of the cache key, so a CPU without these
# instructions never loads a library that uses them.
_VECTOR_FLAGS = {
    "AVX512": ["-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mfma", "-mf16c"],
    "AVX2": ["-mavx2", "-mfma", "-mf16c"],
}

# Importing cpp_extension logs this warning on a machine with a CUDA toolkit and no GPU. A CPU build ignores CUDA.
logging.getLogger("torch.utils.cpp_extension").addFilter(
    lambda record: not record.getMessage().startswith("No CUDA runtime is found")
)


class BuildError(Exception):
    """The native kernel is unavailable. The message is one line with the cause and the remedy."""


def get_cache_directory() -> Path:
    return Path(os.environ.get("OMNILABEL_CACHE") or user_cache_path("omnilabel")) / "kernels"


@dataclass(frozen=True)
class BuildTarget:
    source: str  # a file name in SOURCE_DIRECTORY
    flags: list[str]
    link_flags: list[str] = field(default_factory=list)

    @property
    def is_cuda(self) -> bool:
        return self.source.endswith(".cu")

    @property
    def library(self) -> Path:
        """The path of the cached library. It depends on the flags, the sources, torch's version and the platform."""
        digest = hashlib.sha256(repr((self, torch.__version__, platform.machine(), platform.libc_ver())).encode())
        for source_path in sorted(SOURCE_DIRECTORY.glob("*.*")):
            digest.update(source_path.read_bytes())
        return get_cache_directory() / f"{Path(self.source).stem}_{digest.hexdigest()[:16]}.so"


def get_cpu_target() -> BuildTarget:
    capability = torch.backends.cpu.get_cpu_capability()
    flags = ["-O3"]
    if capability in _VECTOR_FLAGS:
        flags += [*_VECTOR_FLAGS[capability], f"-DCPU_CAPABILITY={capability}", f"-DCPU_CAPABILITY_{capability}"]
    openmp_flags = ["-fopenmp"] if sys.platform == "linux" else []  # Apple's compiler has no OpenMP
    return BuildTarget("attention_cpu.cpp", flags + openmp_flags, openmp_flags)


def get_cuda_target(capability: tuple[int, int]) -> BuildTarget:
    architecture = "".join(map(str, capability))
    return BuildTarget("attention_cuda.cu", ["-O3", f"-gencode=arch=compute_{architecture},code=sm_{architecture}"])


def load_library(target: BuildTarget) -> None:
    """Register the kernels of `target` with torch, building them first if necessary."""
    library_path = target.library
    try:
        torch.ops.load_library(library_path)
    except OSError:  # missing or corrupt
        try:
            _build_and_load(target, library_path)
        except OSError as error:
            raise BuildError(
                f"the kernel could not be stored ({error}); set OMNILABEL_CACHE to a writable directory"
            ) from error


def _build_and_load(target: BuildTarget, library_path: Path) -> None:
    import ninja
    from torch.utils import cpp_extension

    compiler = cpp_extension.get_cxx_compiler()
    if not shutil.which(compiler):
        raise BuildError(f"there is no C++ compiler ({compiler}); install g++ or clang, or set CXX")
    if target.is_cuda and not Path(cpp_extension.CUDA_HOME or "", "bin", "nvcc").exists():
        raise BuildError(f"there is no nvcc; install CUDA toolkit {torch.version.cuda} and set CUDA_HOME")
    if not shutil.which("ninja"):  # a virtual environment's scripts are on PATH only when it is activated
        os.environ["PATH"] += os.pathsep + ninja.BIN_DIR

    library_path.parent.mkdir(parents=True, exist_ok=True)
    for old_directory in library_path.parent.glob("build-*"):
        if time.time() - old_directory.stat().st_mtime > STALE_BUILD_SECONDS:
            shutil.rmtree(old_directory, ignore_errors=True)
    # Build in a new directory and then rename, so that an interrupted build leaves no stale lock or partial library.
    with tempfile.TemporaryDirectory(prefix="build-", dir=library_path.parent) as build_directory:
        try:
            built_path = cpp_extension.load(
                library_path.stem,
                [str(SOURCE_DIRECTORY / target.source)],
                extra_cflags=[] if target.is_cuda else target.flags,
                extra_cuda_cflags=target.flags,
                extra_ldflags=list(target.link_flags),
                build_directory=build_directory,
                is_python_module=False,
            )
        except Exception as error:  # torch raises several types for a failed compiler command
            log_path = library_path.with_suffix(".log")
            log_path.write_text(str(error), encoding="utf-8")
            raise BuildError(f"the build failed; the compiler's output is in {log_path}") from error
        os.replace(built_path, library_path)
