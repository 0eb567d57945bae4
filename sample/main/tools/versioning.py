"""PyTorch's version rule, for both build routes. Run as a script, it writes the package's version.py."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def get_version():
    if version := os.environ.get("PYTORCH_BUILD_VERSION"):
        number = int(os.environ["PYTORCH_BUILD_NUMBER"])
        return version + (f".post{number}" if number > 1 else "")
    version = (ROOT / "version.txt").read_text().strip()
    if (ROOT / ".git").exists():
        version += "+git" + subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=ROOT, text=True)[:7]
    return version


def dynamic_metadata(field, settings=None):
    return get_version()


if __name__ == "__main__":
    (ROOT / "minitorch" / "version.py").write_text(f"__version__ = {get_version()!r}\n")
