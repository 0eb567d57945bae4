"""The settings that shape the compiled code, as inputs for the stages that read the environment."""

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
        settings[name] = value.replace(spec.layout.venv.as_posix(), "<venv>")
    return settings
