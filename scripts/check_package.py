"""Installs a wheel, an sdist or a git URL into a fresh environment outside the checkout, and runs
the README's first Python example and the command line there."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import venv
import zipfile
from pathlib import Path

README = Path(__file__).parent.parent / "README.md"

# Prints the shared libraries that the module brought in from outside its environment.
OUTSIDE_LIBRARIES = """
import sys, tilefold
print(*{line.split()[-1] for line in open("/proc/self/maps") if sys.prefix not in line})
"""


def first_example() -> str:
    example = re.search(r"^```python\n(.*?)^```", README.read_text(), re.DOTALL | re.MULTILINE)
    if example is None:
        sys.exit("README.md has no Python example")
    return example[1]


def check_self_contained(wheel: Path, outside_libraries: str) -> None:
    with zipfile.ZipFile(wheel) as archive:
        if bundled := [name for name in archive.namelist() if re.search(r"lib[gi]?omp", name)]:
            sys.exit(f"{wheel.name} bundles an OpenMP runtime: {bundled}")
    if needed := re.findall(r"\S*lib(?:hwy|fmt|cudart)\S*", outside_libraries):
        sys.exit(f"{wheel.name} needs libraries that it does not carry: {needed}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("package")
    package: str = parser.parse_args().package
    if Path(package).exists():
        package = str(Path(package).resolve())
    example = first_example()
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    with tempfile.TemporaryDirectory() as directory:

        def run(program: str, *arguments: str) -> str:
            command = [f"{directory}/bin/{program}", *arguments]
            return subprocess.check_output(command, cwd=directory, env=environment, text=True)

        venv.create(directory, with_pip=True)
        run("pip", "install", "--disable-pip-version-check", package)
        print(run("python", "-c", example))
        print(run("tilefold", "explain", "avg_pool", "8x64x56x56", "kernel_size=3x3"))
        if package.endswith(".whl"):
            check_self_contained(Path(package), run("python", "-c", OUTSIDE_LIBRARIES))
    print(f"{package} installs and runs")


if __name__ == "__main__":
    main()
