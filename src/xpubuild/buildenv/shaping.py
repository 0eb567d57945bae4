"""The settings that shape the compiled code, as inputs for the stages that read the environment."""

import os
from pathlib import Path

from xpubuild.files import sha256_of
from xpubuild.spec.build_spec import BuildSpec


def shaping_settings(spec: BuildSpec) -> dict[str, str]:
    """All that shapes the compiled code, other than the source."""
    settings = {
        "device": spec.options.device,
        "arch": spec.arch_list,
        "profile": spec.options.profile,
        "pti": "on" if spec.pti else "off",
        "toolchain": spec.toolchain_name,
    }
    for name, value in (spec.variables.environment | spec.variables.cmake).items():
        # An empty input counts as an absent one, but an empty variable is not an unset one.
        if not value and name in spec.options.variables:
            value = "an empty text"
        label = f"the variable {name}" if name in settings else name
        settings[label] = value.replace(spec.layout.venv.as_posix(), "<venv>")
    return settings | named_cmake_files(spec)


def named_cmake_files(spec: BuildSpec) -> dict[str, str]:
    """The digests of the CMake files that variables name, such as CMAKE_TOOLCHAIN_FILE."""
    digests = {}
    for name, value in spec.variables.environment.items():
        if value.endswith(".cmake") and os.path.isabs(value) and os.path.isfile(value):
            digests[f"the file in {name}"] = sha256_of(Path(value))[:12]
    return digests
