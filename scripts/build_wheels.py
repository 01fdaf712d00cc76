"""Builds the release's wheels for manylinux_2_28, with the CUDA kernels.

The compilers, an old glibc, libjpeg-turbo and each Python come from conda-forge. Highway and fmt
are the system's, as in the tests: conda-forge's Highway needs a newer libgcc than manylinux allows.
Every wheel is built in the same folder, so ccache compiles the library only for the first.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
PYTHONS = ("3.10", "3.11", "3.12")  # The last one's wheel has the stable ABI.
TOOLCHAIN = (
    "gxx_impl_linux-64=12.4",
    "sysroot_linux-64=2.28",
    "cuda-nvcc-impl=13.0",
    "libjpeg-turbo=3.2",
)
BUILD_REQUIREMENTS = ("scikit-build-core==1.2.1", "nanobind==3.1.0", "numpy>=2")
TRIPLE = "x86_64-conda-linux-gnu"
SYSTEM_PACKAGES = Path("/usr/lib/x86_64-linux-gnu/cmake")
NOTICE = """Beside tilefold's own code, this wheel holds code of the projects that these files are
named for, under their licences. It is based in part on the work of the Independent JPEG Group.
"""


def run(*command: str | Path, **variables: str) -> None:
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run(command, env=environment | variables, check=True)


def conda_environment(prefix: Path, *packages: str) -> Path:
    stamp = prefix / "packages.txt"
    if not stamp.exists() or stamp.read_text() != " ".join(packages):
        shutil.rmtree(prefix, ignore_errors=True)
        run("micromamba", "create", "-yq", "--channel=conda-forge", "--prefix", prefix, *packages)
        stamp.write_text(" ".join(packages))
    return prefix


def conda_licence(prefix: Path, package: str) -> Path:
    (record,) = prefix.glob(f"conda-meta/{package}-[0-9]*.json")
    extracted = Path(json.loads(record.read_text())["extracted_package_dir"])
    (licence,) = extracted.glob("info/licenses/LICENSE*")
    return licence


def gather_licences(toolchain: Path, python: Path, folder: Path) -> None:
    def installed(pattern: str) -> Path:
        return next(python.glob(f"lib/python*/site-packages/{pattern}"))

    licences = {
        "cuda-runtime": conda_licence(toolchain, "cuda-cudart-static_linux-64"),
        "fmt": Path("/usr/share/doc/libfmt-dev/copyright"),
        "highway": Path("/usr/share/doc/libhwy-dev/copyright"),
        "libjpeg-turbo": conda_licence(toolchain, "libjpeg-turbo"),
        "libjpeg-turbo-ijg": toolchain / "share/doc/libjpeg-turbo/README.ijg",
        "libstdc++": Path("/usr/share/common-licenses/GPL-3"),
        "libstdc++-exception": toolchain / "share/licenses/libstdc++/RUNTIME.LIBRARY.EXCEPTION",
        "nanobind": installed("nanobind-*.dist-info/licenses/LICENSE"),
        "numpy": installed("numpy-*.dist-info/**/LICENSE.txt"),
    }
    folder.mkdir(parents=True)
    (folder / "NOTICE.txt").write_text(NOTICE)
    for name, licence in licences.items():
        shutil.copyfile(licence, folder / f"{name}.txt")
    # nanobind's hash table has its licence only at the top of its headers.
    header = installed("nanobind/ext/robin_map/include/tsl/robin_map.h").read_text()
    (folder / "robin-map.txt").write_text(header[: header.index("#ifndef")])


def cmake_settings(toolchain: Path, licences: Path) -> dict[str, str | Path]:
    compiler = toolchain / f"bin/{TRIPLE}-g++"
    return {
        "CMAKE_CXX_COMPILER": compiler,
        "CMAKE_CXX_COMPILER_LAUNCHER": "ccache",
        "CMAKE_CUDA_HOST_COMPILER": compiler,
        # manylinux's libstdc++ is GCC 8's, which lacks parts of C++20.
        "CMAKE_MODULE_LINKER_FLAGS": "-static-libstdc++",
        "CUDAToolkit_ROOT": toolchain,
        "JPEG_ROOT": toolchain,
        "hwy_DIR": SYSTEM_PACKAGES / "hwy",
        "fmt_DIR": SYSTEM_PACKAGES / "fmt",
        "TILEFOLD_BUNDLED_LICENSES": licences,
        "TILEFOLD_CUDA": "ON",
        "TILEFOLD_OPENMP": "ON",
    }


def build(version: str, toolchain: Path, work: Path, destination: Path) -> None:
    python = conda_environment(work / f"python{version}", f"python={version}", "pip")
    pip = (python / "bin/python", "-m", "pip", "--disable-pip-version-check")
    run(*pip, "install", "--quiet", *BUILD_REQUIREMENTS)
    tree = work / "tree"
    shutil.rmtree(tree, ignore_errors=True)
    gather_licences(toolchain, python, tree / "licences")
    settings = cmake_settings(toolchain, tree / "licences")
    run(
        *(*pip, "wheel", ROOT, "--verbose", "--no-deps", "--no-build-isolation"),
        *("--wheel-dir", tree / "wheel", f"--config-settings=build-dir={tree}"),
        *(f"--config-settings=cmake.define.{name}={value}" for name, value in settings.items()),
    )
    (wheel,) = tree.glob("wheel/*.whl")
    # A process must have one OpenMP runtime, so that tilefold shares PyTorch's threads.
    run(
        *("auditwheel", "repair", wheel, "--wheel-dir", destination, "--exclude=libgomp.so.1"),
        *("--plat=manylinux_2_28_x86_64", "--only-plat"),
        LD_LIBRARY_PATH=str(toolchain / "lib"),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a folder for the toolchain and the build")
    parser.add_argument("destination", type=Path)
    options = parser.parse_args()
    if shutil.which("micromamba") is None:
        sys.exit("the wheels need micromamba: see https://mamba.readthedocs.io")
    work = options.work.resolve()
    toolchain = conda_environment(work / "toolchain", *TOOLCHAIN)
    for library in ("hwy", "fmt"):  # Only these: the rest of /usr/include is a newer glibc's.
        headers = toolchain / TRIPLE / "sysroot/usr/include" / library
        shutil.copytree(Path("/usr/include", library), headers, dirs_exist_ok=True)
    for stale in options.destination.glob("tilefold-*.whl"):
        stale.unlink()
    for version in PYTHONS:
        build(version, toolchain, work, options.destination)


if __name__ == "__main__":
    main()
