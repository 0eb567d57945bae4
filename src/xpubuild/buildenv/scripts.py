"""The two environment scripts, the CMake include, and the environments that sourcing them gives.

`runtime` is what a wheel needs to run; `build` is that and the rest. Jobs, the version and cache settings are
in the scripts but are no stage's inputs, so the scripts are written afresh whenever a command needs them.
"""

import os
import re
import threading
from functools import cached_property
from pathlib import Path

import msgspec

from xpubuild.buildenv.build import Build
from xpubuild.buildenv.jobs import Jobs, choose_jobs
from xpubuild.cache import wrappers
from xpubuild.errors import XpubuildError
from xpubuild.files import remove, update_file
from xpubuild.host import process
from xpubuild.host.windows import visual_studio
from xpubuild.render.script import SHELLS, Script
from xpubuild.render.templates import render
from xpubuild.spec.places import OPS_FOLDER, is_url
from xpubuild.spec.recipes import numbers, series_of
from xpubuild.spec.variables import SEARCH_PATHS
from xpubuild.workdir.results import Tools

OUTCOME_FILE = "xpubuild-outcome.txt"
# The first with a statistics log and remote storage.
OLDEST_CCACHE = (4, 4)


class Environment:
    def __init__(self, build: Build) -> None:
        self.build, self.spec, self.layout = build, build.spec, build.layout
        found = build.checkpoints.result("env")
        self.tools = msgspec.convert(found, Tools) if found else Tools({}, [])
        self.shell = "cmd" if self.spec.windows else "bash"
        self._captured: dict[str, dict[str, str]] = {}
        self._lock = threading.Lock()

    @cached_property
    def jobs(self) -> Jobs:
        return choose_jobs(self.spec)

    @cached_property
    def ccache(self) -> Path | None:
        if self.spec.windows:
            return None
        if not self.build.can_look:
            return Path("/usr/bin/ccache")
        found = self.build.machine.which("ccache")
        version = re.search(r"[\d.]+", self.build.machine.capture([str(found), "--version"]).text) if found else None
        return found if version and numbers(version[0]) >= OLDEST_CCACHE else None

    @cached_property
    def distcc(self) -> Path | None:
        return self.build.machine.which("distcc") if self.build.options.distcc and not self.spec.windows else None

    def host_compilers(self) -> dict[str, Path]:
        """The C and C++ compilers that plain `gcc` and `g++` are to mean."""
        machine, chosen = self.build.machine, self.build.options.variables
        system = machine.environment()["PATH"]
        suffixes = self.spec.distro.gcc_suffixes
        suffix = next((suffix for suffix in suffixes if machine.which(f"g++{suffix}", system)), suffixes[0])
        cxx = chosen.get("CXX", f"g++{suffix}")
        names = {"gcc": chosen.get("CC", cxx.replace("g++", "gcc")), "g++": cxx}
        return {plain: machine.which(name, system) or Path("/usr/bin", name) for plain, name in names.items()}

    def script(self, kind: str) -> Script:
        spec, layout, text = self.spec, self.layout, self.layout.text
        toolchain = spec.toolchain
        variables = {name: text(path) for name, path in toolchain.variables.items()} if toolchain else {}
        first: dict[str, list[str]] = {}
        last = {"PATH": [text(toolchain.programs)]} if toolchain and toolchain.programs else {}
        if toolchain and (libraries := toolchain.build_libraries if kind == "build" else toolchain.run_libraries):
            first["LD_LIBRARY_PATH"] = [text(libraries)]
        if kind == "build":
            variables |= self._build_variables()
            first["PATH"] = [text(layout.programs(layout.venv)), *self._helper_folders()]
            # Last, and added rather than set: PTI's script has put its own folder there.
            last["CMAKE_PREFIX_PATH"] = [text(layout.venv)]
            for name in SEARCH_PATHS:
                if name in variables:
                    own = variables.pop(name).split(";" if spec.windows else ":")
                    first[name] = [*first.get(name, []), *filter(None, own)]
        studio = visual_studio() if spec.windows and spec.on_host else None
        newest_toolset = toolchain.recipe.newest_msvc if toolchain else ""
        toolset = studio.newest_toolset(newest_toolset) if studio else ""
        if studio and not toolset and kind == "build":
            variables["CL"] = f"/D_ALLOW_COMPILER_AND_STL_VERSION_MISMATCH {variables.get('CL', '')}".strip()
        return Script(
            title=f"The {kind} environment of PyTorch {re.sub(r'[^a-z0-9.]', '', spec.release.version)}",
            windows=spec.windows,
            toolchain_scripts=list(map(text, spec.toolchain_scripts)),
            variables=variables,
            first=first,
            last=last,
            # Intel's script on Windows refuses to run without it.
            needs_msvc=spec.windows,
            visual_studio=str(studio.folder) if studio else "",
            toolset=series_of(toolset),
        )

    def _helper_folders(self) -> list[str]:
        if not self.spec.windows:
            return [self.layout.text(self.layout.env / "bin")]
        git = self.build.machine.which("git") if self.spec.on_host else None
        return [str(git.parent)] if git else []

    def _build_variables(self) -> dict[str, str]:
        spec, build, layout = self.spec, self.build, self.layout
        variables = dict(spec.variables.environment)
        if spec.windows:
            variables = {"CC": "cl", "CXX": "cl", **variables}
        else:
            variables |= {"CC": "gcc", "CXX": "g++"}
        if spec.targets:
            found = self.tools.targets if len(self.tools.targets) == len(spec.targets) else []
            fitting = all(
                name in (target.name, *target.aliases) for name, target in zip(found, spec.targets, strict=False)
            )
            variables["TORCH_XPU_ARCH_LIST"] = ",".join(found if found and fitting else spec.arch)
        elif spec.toolchain and not spec.strips_aot:
            variables["TORCH_XPU_ARCH_LIST"] = "none"
        variables |= {
            "CMAKE_PROJECT_INCLUDE": str(layout.env / "include.cmake").replace("\\", "/"),
            "CMAKE_GENERATOR": "Ninja",
            "MAX_JOBS": str(self.jobs.total),
            "_XPUBUILD_SLOTS": str(self.jobs.local),
            "PYTORCH_BUILD_VERSION": build.version,
            "PYTORCH_BUILD_NUMBER": "1",
            "VIRTUAL_ENV": layout.text(layout.venv),
            "PYTHONHASHSEED": "0",
            # A source without a .git would otherwise record the commit of a clone that holds the workdir.
            "GIT_CEILING_DIRECTORIES": layout.text(layout.workdir),
        }
        if epoch := build.checkpoints.result("source").get("epoch"):
            variables.setdefault("SOURCE_DATE_EPOCH", str(epoch))
        return (
            variables | _git_variables(self._git_settings()) | wrappers.cache_variables(spec, self.ccache, self.distcc)
        )

    def _git_settings(self) -> list[tuple[str, str]]:
        build, text = self.build, self.layout.text
        fetched = build.checkpoints.result("source")
        sources = {url: text(build.git_mirrors().path(url)) for url in fetched.get("clones", {})}
        if build.options.develop:
            # Configure always runs `git fetch` in the user's clone of the ops; let that fetch from itself.
            own = [url for path, url, _ in fetched.get("repositories", []) if path == OPS_FOLDER and url]
            sources |= dict.fromkeys(own, text(self.layout.source / OPS_FOLDER))
        return [*([("core.longpaths", "true")] if self.spec.windows else []), *_instead_of(sources)]

    def _unwritten_variables(self) -> dict[str, str]:
        """Addresses may hold passwords, so these reach the build without standing in its script."""
        mirrors = {prefix: to for prefix, to in self.build.options.mirrors.items() if is_url(prefix)}
        return wrappers.secret_variables(self.spec) | _git_variables([*self._git_settings(), *_instead_of(mirrors)])

    def script_file(self, kind: str, shell: str = "") -> Path:
        return self.layout.env / f"{'env' if kind == 'build' else kind}.{SHELLS[shell or self.shell]}"

    def captured(self, kind: str) -> dict[str, str]:
        with self._lock:
            if kind not in self._captured:
                self.write(kind)
                secrets = self._unwritten_variables() if kind == "build" else {}
                self._captured[kind] = self._source(self.script_file(kind)) | secrets
            return self._captured[kind]

    def forget(self) -> None:
        self._captured.clear()

    def write(self, kind: str) -> None:
        script = self.script(kind)
        for shell in ("cmd", "powershell") if self.spec.windows else ("bash",):
            update_file(self.script_file(kind, shell), script.text(shell))
        if kind != "build":
            return
        self._write_cmake_include()
        if self.tools.programs:
            ccache = None if self.build.options.no_compiler_cache else self.ccache
            wrappers.install_wrappers(self.spec, self.build.machine, self.tools.programs, ccache)
        if not self.spec.windows:
            self._link_helpers()

    def _link_helpers(self) -> None:
        """oneDNN calls plain `g++`, whatever CXX says; and the user's PATH, where these may be, is not passed on."""
        compilers = self.host_compilers()
        links = {**compilers, **{name: self.build.machine.which(name) for name in ("git", "ocloc")}}
        # Where the usual name is right anyway, CMake and distcc are better off without a detour.
        wanted = {name: target for name, target in links.items() if target and target != Path("/usr/bin", name)}
        if "g++" in wanted:
            wanted |= {"cc": compilers["gcc"], "c++": compilers["g++"]}
        folder = self.layout.env / "bin"
        folder.mkdir(parents=True, exist_ok=True)
        present = {link.name: link.readlink() for link in folder.iterdir()}
        for name, _ in present.items() - wanted.items():
            remove(folder / name)
        for name, target in wanted.items() - present.items():
            (folder / name).symlink_to(target)

    def _write_cmake_include(self) -> None:
        spec, layout = self.spec, self.layout
        launcher = self.ccache or self.distcc or ""
        cache: dict[str, object] = {
            # torch-xpu-ops generates code with this one; PyTorch sets only Python_EXECUTABLE.
            "PYTHON_EXECUTABLE": layout.python(layout.venv).as_posix(),
            "CMAKE_BUILD_RPATH_USE_ORIGIN": "ON",
            "CMAKE_C_COMPILER_LAUNCHER": launcher,
            "CMAKE_CXX_COMPILER_LAUNCHER": launcher,
            **spec.variables.cmake,
        }
        if wrapper := wrappers.sycl_wrapper(spec):
            cache["SYCL_EXECUTABLE"] = wrapper.as_posix()
        text = render(
            "include.cmake",
            cache=cache,
            map_paths=not spec.windows and self.build.options.profile in ("release", "quick"),
            recorded=sorted({item.variable for item in spec.variables.expect}),
            outcome_file=OUTCOME_FILE,
        )
        update_file(layout.env / "include.cmake", text)

    def _source(self, script: Path) -> dict[str, str]:
        machine = self.build.machine
        if self.spec.windows:
            # /u makes `set` write UTF-16, whatever the console's code page.
            line = f'"{os.environ.get("COMSPEC", "cmd.exe")}" /d /u /s /c "call .\\{script.name} >nul && set"'
            result = process.capture(line, machine.environment(), cwd=script.parent)
            rows = result.output.decode("utf-16-le", errors="replace").splitlines()
            rows = [name.upper() + "=" + value for name, _, value in (row.partition("=") for row in rows)]
        else:
            result = machine.capture(
                ["bash", "--noprofile", "--norc", "-c", 'set -eu; . "$0" >&2; env -0', str(script)]
            )
            rows = os.fsdecode(result.output).split("\0")
        if result.code:
            raise XpubuildError(f"{script} failed:\n{result.errors[-1500:]}", "Run again with --redo toolchain.")
        pairs = (row.partition("=")[::2] for row in rows)
        return {name: value for name, value in pairs if name and name not in ("PWD", "OLDPWD", "SHLVL", "_")}


def _instead_of(replacements: dict[str, str]) -> list[tuple[str, str]]:
    return [(f"url.{to}.insteadOf", address) for address, to in replacements.items()]


def _git_variables(settings: list[tuple[str, str]]) -> dict[str, str]:
    variables = {"GIT_CONFIG_COUNT": str(len(settings))} if settings else {}
    for number, (key, value) in enumerate(settings):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return variables
