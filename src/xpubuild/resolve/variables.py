"""The build's variables: the release recipe's `when` tables, then `--set`."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass

from msgspec.structs import replace

from xpubuild.config.layout import Layout
from xpubuild.config.options import Options
from xpubuild.config.schema import ConditionalCheck, FeatureCheck, Refusal, Release, Settings
from xpubuild.config.values import FALSE, TRUE
from xpubuild.errors import UsageError, nearest

CONDITIONS = (
    *("always", "linux", "windows", "xpu", "cpu", "pti", "no-pti", "mkl", "distro-source", "stand-in-ops"),
    *("release", "debug", "profile", "quick", "stripped", "develop", "portable", "dpclang"),
)

_OWNED = {
    "USE_XPU": "Use --device xpu or --device cpu.",
    "TORCH_XPU_ARCH_LIST": "Use --arch.",
    "MAX_JOBS": "Use --jobs.",
    "CMPLR_ROOT": "Use --toolchain DIR.",
    "SYCL_ROOT": "Use --toolchain DIR.",
    "XPU_SYCL_COMPILER": "Use --toolchain DIR, with the directory that has bin/dpclang++ or bin/icpx.",
    "CMAKE_INSTALL_PREFIX": "PyTorch's build refuses it; install the wheel where you want it.",
    "CMAKE_PROJECT_INCLUDE": "Use --set CMAKE_PROJECT_INCLUDE_BEFORE=FILE.",
    "CMAKE_GENERATOR": "xpubuild builds with ninja.",
    "PYTORCH_BUILD_VERSION": "xpubuild versions the wheel; see --dev-date.",
}
_PROFILES = {
    ("DEBUG", "1"): "debug",
    ("CMAKE_BUILD_TYPE", "debug"): "debug",
    ("REL_WITH_DEB_INFO", "1"): "profile",
    ("CMAKE_BUILD_TYPE", "relwithdebinfo"): "profile",
}
_SWITCH_PREFIXES = ("USE_", "BUILD_")
# The few USE_* variables that take a path or a list.
_NOT_BOOLEAN = ("USE_LLVM", "USE_CUSTOM_DEBINFO")
# The toolchain's scripts add to these, so a user's value goes in front instead of replacing theirs.
SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH", "CMAKE_PREFIX_PATH", "PKG_CONFIG_PATH")


@dataclass(frozen=True)
class Variables:
    environment: dict[str, str]
    cmake: dict[str, str]
    checks: tuple[FeatureCheck, ...]


def profile_of(options: Options) -> str:
    """PyTorch's own variables for debug information mean the profile that has it, or its symbols would be stripped."""
    profile = options.profile
    for name, value in options.variables.items():
        wanted = _PROFILES.get((name, "1" if value.lower() in TRUE else value.lower()))
        if name in ("DEBUG", "REL_WITH_DEB_INFO") and value.lower() in FALSE and _PROFILES[name, "1"] == profile:
            wanted = "release"
        if wanted and profile not in ("release", wanted):
            raise UsageError(f"--set {name}={value} contradicts the profile {profile}.", "Use --profile alone.")
        profile = wanted or profile
    return profile


def choose_variables(release: Release, conditions: Collection[str], user: dict[str, str], layout: Layout) -> Variables:
    recipe = settings_under(release, conditions)
    flags = {name: value for name, value in recipe.flags.items() if value}
    environment = _with_paths(recipe.variables, layout) | flags
    asked_for = []
    for name, value in user.items():
        _check(name, value, conditions)
        environment[name] = value
        if name in recipe.flags:
            environment[name] = f"{recipe.flags[name]} {value}"
        if name.startswith(_SWITCH_PREFIXES) and value.lower() in TRUE:
            asked_for.append(FeatureCheck(variable=name, title=f"--set {name}={value}"))
    for refusal in recipe.refuse:
        if _is_met(refusal, environment):
            raise UsageError(refusal.reason, refusal.fix)
    checks = [_with_way_out(check) for check in recipe.expect + recipe.evidence if _holds(check, user, environment)]
    return Variables(dict(sorted(environment.items())), _with_paths(recipe.cmake, layout), (*checks, *asked_for))


def _is_met(refusal: Refusal, environment: dict[str, str]) -> bool:
    signs = [environment.get(name, "").lower() in TRUE for name in refusal.turned_on]
    for name, pattern in refusal.matching.items():
        signs.append(bool(re.search(pattern, os.path.basename(environment.get(name, "")))))
    return any(signs) or not signs


def _holds(check: ConditionalCheck, user: dict[str, str], environment: dict[str, str]) -> bool:
    is_users_choice = check.variable in user or check.unless_set in user
    return not is_users_choice and environment.get(check.unless_off, "").lower() not in FALSE


def _with_way_out(check: ConditionalCheck) -> FeatureCheck:
    if check.way_out or not check.unless_off:
        return check
    return replace(check, way_out=f"--set {check.unless_off}=0")


def settings_under(release: Release, conditions: Collection[str]) -> Settings:
    """The sum of the `when` tables that apply, in their order."""
    total = Settings()
    for name, settings in release.when.items():
        if applies(name, conditions):
            total = _added(total, settings)
    return total


def applies(table_name: str, conditions: Collection[str]) -> bool:
    needed = table_name.split("+")
    for condition in needed:
        if condition not in CONDITIONS:
            raise UsageError(f"[when.{table_name}] has an unknown condition.", nearest(condition, CONDITIONS))
    return all(condition in conditions for condition in needed)


def _added(first: Settings, second: Settings) -> Settings:
    flags = dict(first.flags)
    for name, value in second.flags.items():
        flags[name] = f"{flags.get(name, '')} {value}".strip()
    return Settings(
        variables=first.variables | second.variables,
        flags=flags,
        cmake=first.cmake | second.cmake,
        expect=first.expect + second.expect,
        evidence=first.evidence + second.evidence,
        refuse=first.refuse + second.refuse,
    )


def _with_paths(values: dict[str, str], layout: Layout) -> dict[str, str]:
    prefix = layout.venv
    if layout.windows:
        prefix = layout.venv / "Library"
    for mark, path in (("{venv}", layout.venv), ("{venv_prefix}", prefix)):
        # Forward slashes, since these reach CMake.
        text = str(path).replace("\\", "/")
        values = {name: value.replace(mark, text) for name, value in values.items()}
    return values


def _check(name: str, value: str, conditions: Collection[str]) -> None:
    is_switch = value.lower() in TRUE + FALSE
    is_on = value.lower() in TRUE
    repeats_device = name == "USE_XPU" and is_switch and is_on == ("xpu" in conditions)
    if name in _OWNED and not repeats_device:
        raise UsageError(f"--set cannot change {name}.", _OWNED[name])
    if name.upper().startswith(_SWITCH_PREFIXES) and not name.startswith(_SWITCH_PREFIXES):
        raise UsageError(f"PyTorch would ignore `{name}`: its variables are upper case.", f"Write {name.upper()}.")
    if name.startswith("USE_") and name not in _NOT_BOOLEAN and not is_switch:
        raise UsageError(f"{name} is `{value}`, but takes 0 or 1.", "Give each variable a --set of its own.")
