"""The baseline: a copy of a workdir's source, built as PyTorch documents it, with the same tools."""

import shutil

from harness import sh

from benchmarks.figure import timed


class Upstream:
    def __init__(self, tool, directory, **variables):
        self.tree = shutil.copytree(
            tool.work / "pytorch", directory / "pytorch", ignore=shutil.ignore_patterns("build")
        )
        toolchain = tool.cache / "toolchains/dpcpp-2024.2.1"
        ocloc = (tool.work / "env/bin/ocloc").resolve()
        self.env = {
            "PATH": f"{tool.work}/venv/bin:{ocloc.parent}:/usr/bin:/bin:{toolchain}/bin",
            "CMPLR_ROOT": str(toolchain),
            "LD_LIBRARY_PATH": str(toolchain / "sycl-runtime"),
            "CCACHE_DIR": str(directory / "ccache"),
            "TORCH_XPU_ARCH_LIST": "pvc",
            "MAX_JOBS": "2",
            **variables,
        }

    def run(self, *argv):
        return sh(*argv, cwd=self.tree, env=self.env)

    def configure_anew(self):
        shutil.rmtree(self.tree / "build", ignore_errors=True)
        self.run("python", "setup.py", "build", "--cmake-only")

    def seconds_to_rebuild(self):
        """Less its configure, as our `compile` is."""
        self.configure_anew()
        return timed(lambda: self.run("python", "setup.py", "bdist_wheel")).seconds
