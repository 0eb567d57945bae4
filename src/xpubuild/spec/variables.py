"""The build's variables: the release recipe's `when` tables, then `--set`."""

from collections.abc import Collection
from dataclasses import dataclass

from xpubuild.errors import UsageError, nearest
from xpubuild.spec.model import Expectation, Release
from xpubuild.spec.options import FALSE, TRUE
from xpubuild.spec.places import Layout

CONDITIONS = (
    *("always", "linux", "windows", "xpu", "cpu", "pti", "no-pti", "mkl", "distro-source"),
    *("release", "debug", "profile", "quick", "stripped"),
)

_OWNED = {
    "USE_XPU": "Use --device xpu or --device cpu.",
    "TORCH_XPU_ARCH_LIST": "Use --arch.",
    "MAX_JOBS": "Use --jobs.",
    "CMPLR_ROOT": "Use --toolchain FOLDER.",
    "SYCL_ROOT": "Use --toolchain FOLDER.",
    "CMAKE_INSTALL_PREFIX": "PyTorch's build refuses it; install the wheel where you want it.",
    "CMAKE_PROJECT_INCLUDE": "Use --set CMAKE_PROJECT_INCLUDE_BEFORE=FILE.",
    "CMAKE_GENERATOR": "xpubuild builds with ninja.",
    "PYTORCH_BUILD_VERSION": "xpubuild versions the wheel; see --dev-date.",
}
# The few USE_* variables that take a path or a list.
_NOT_BOOLEAN = ("USE_LLVM", "USE_CUSTOM_DEBINFO")
# The toolchain's scripts add to these, so a user's value goes in front instead of replacing theirs.
SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH", "CMAKE_PREFIX_PATH", "PKG_CONFIG_PATH")


@dataclass(frozen=True)
class Variables:
    environment: dict[str, str]
    cmake: dict[str, str]
    expect: tuple[Expectation, ...]


def choose_variables(release: Release, conditions: Collection[str], user: dict[str, str], layout: Layout) -> Variables:
    environment: dict[str, str] = {}
    flags: dict[str, str] = {}
    cmake: dict[str, str] = {}
    expect: list[Expectation] = []
    for name, settings in release.when.items():
        for condition in name.split("+"):
            if condition not in CONDITIONS:
                raise UsageError(f"[when.{name}] has an unknown condition.", nearest(condition, CONDITIONS))
        if all(condition in conditions for condition in name.split("+")):
            environment |= settings.variables
            cmake |= settings.cmake
            expect += settings.expect
            for variable, value in settings.flags.items():
                flags[variable] = f"{flags.get(variable, '')} {value}".strip()

    def filled(values: dict[str, str]) -> dict[str, str]:
        prefix = layout.venv / "Library" if layout.windows else layout.venv
        # Forward slashes, since these reach CMake.
        places = {"{venv}": layout.venv, "{venv_prefix}": prefix}
        for mark, path in places.items():
            values = {name: value.replace(mark, str(path).replace("\\", "/")) for name, value in values.items()}
        return values

    environment = filled(environment) | {name: value for name, value in flags.items() if value}
    for name, value in user.items():
        _check(name, value, conditions)
        environment[name] = f"{flags[name]} {value}" if name in flags else value
    expect = [item for item in expect if item.variable not in user and item.unless_set not in user]
    expect += [
        Expectation(variable=name, feature=f"--set {name}={value}")
        for name, value in user.items()
        if name.startswith(("USE_", "BUILD_")) and value.lower() in TRUE
    ]
    return Variables(dict(sorted(environment.items())), filled(cmake), tuple(expect))


def _check(name: str, value: str, conditions: Collection[str]) -> None:
    agrees_with_device = name == "USE_XPU" and value.lower() in (TRUE if "xpu" in conditions else FALSE)
    if name in _OWNED and not agrees_with_device:
        raise UsageError(f"--set cannot change {name}.", _OWNED[name])
    if name.upper().startswith(("USE_", "BUILD_")) and not name.startswith(("USE_", "BUILD_")):
        raise UsageError(f"PyTorch would ignore `{name}`: its variables are upper case.", f"Write {name.upper()}.")
    if name.startswith("USE_") and name not in _NOT_BOOLEAN and value.lower() not in TRUE + FALSE:
        raise UsageError(f"{name} is `{value}`, but takes 0 or 1.", "Give each variable a --set of its own.")
