"""The settings that shape the compiled code, as inputs for the stages that read the environment."""

import os
import re
from pathlib import Path

from xpubuild.files import sha256_of, short_digest
from xpubuild.resolve.build_spec import BuildSpec

# Not programs, which the env stage knows by their own identity.
_READ_BY_BUILDS = (".cmake", ".h", ".hpp", ".ld", ".txt", ".yaml")


def build_settings(spec: BuildSpec) -> dict[str, str]:
    """All that shapes the compiled code, other than the source."""
    settings = {
        "device": spec.options.device,
        "arch": spec.arch_list,
        "profile": spec.options.profile,
        "pti": "on" if spec.pti else "off",
        "toolchain": spec.toolchain_name,
        "debug_files": " ".join(spec.debug_files),
    }
    for library in spec.extra_libraries:
        settings[f"library:{library.component}"] = library.directory.name
    for name, value in (spec.variables.environment | spec.variables.cmake).items():
        # An empty input counts as an absent one, but an empty variable is not an unset one.
        if not value and name in spec.options.variables:
            value = "an empty text"
        settings[f"variable:{name}"] = value.replace(spec.layout.venv.as_posix(), "<venv>")
    return settings | named_files(spec)


def named_files(spec: BuildSpec) -> dict[str, str]:
    """The digests of the files that variables name, as CMAKE_TOOLCHAIN_FILE and `-include` in CXXFLAGS do."""
    digests = {}
    for name, value in spec.variables.environment.items():
        words = dict.fromkeys([value, *re.split(r"[\s,;='\"]+", value)])
        files = [Path(word) for word in words if word.endswith(_READ_BY_BUILDS) and os.path.isabs(word)]
        contents = [sha256_of(file) for file in files if file.is_file()]
        if contents:
            digests[f"file:{name}"] = short_digest(contents)
    return digests
