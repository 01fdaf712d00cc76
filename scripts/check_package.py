"""Installs a wheel, an sdist or a git URL into a fresh environment outside the checkout, and runs
the README's Python examples and the command line there."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

README = Path(__file__).parent.parent / "README.md"

# Prints the shared libraries that the module brought in from outside its environment.
OUTSIDE_LIBRARIES = """
import sys, tilefold
print(*{line.split()[-1] for line in open("/proc/self/maps") if sys.prefix not in line})
"""


def examples(with_torch: bool) -> list[str]:
    blocks = re.findall(r"^```python\n(.*?)^```", README.read_text(), re.DOTALL | re.MULTILINE)
    if not (chosen := [block for block in blocks if with_torch or "torch" not in block]):
        sys.exit("README.md has no Python example")
    return chosen


def check_self_contained(wheel: Path, outside_libraries: str) -> None:
    with zipfile.ZipFile(wheel) as archive:
        if bundled := [name for name in archive.namelist() if re.search(r"lib[gi]?omp", name)]:
            sys.exit(f"{wheel.name} bundles an OpenMP runtime: {bundled}")
    if needed := re.findall(r"\S*lib(?:hwy|fmt|jpeg|cudart)\S*", outside_libraries):
        sys.exit(f"{wheel.name} needs libraries that it does not carry: {needed}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("package")
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument(
        "--with-torch", action="store_true", help="also the examples that need PyTorch's gigabytes"
    )
    options = parser.parse_args()
    package: str = options.package
    if Path(package).exists():
        package = str(Path(package).resolve())
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    with tempfile.TemporaryDirectory() as directory:

        def run(program: str, *arguments: str) -> str:
            command = [f"{directory}/bin/{program}", *arguments]
            return subprocess.check_output(command, cwd=directory, env=environment, text=True)

        subprocess.run([options.python, "-m", "venv", directory], env=environment, check=True)
        others = ["torch", "torchvision", "transformers"] * options.with_torch
        run("pip", "install", "--disable-pip-version-check", "--no-compile", package, *others)
        for example in examples(options.with_torch):
            Path(directory, "example.py").write_text(example)
            print(output := run("python", "example.py"))
            if wrong := set(re.findall(r"# -> (.*)", example)) - set(output.splitlines()):
                sys.exit(f"an example of README.md did not print {wrong}")
        print(run("tilefold", "explain", "avg_pool", "8x64x56x56", "kernel_size=3x3"))
        if package.endswith(".whl"):
            check_self_contained(Path(package), run("python", "-c", OUTSIDE_LIBRARIES))
    print(f"{package} installs and runs")


if __name__ == "__main__":
    main()
