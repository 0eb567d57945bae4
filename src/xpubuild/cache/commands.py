"""Reads and rewrites the commands of the SYCL compiler."""

from __future__ import annotations

import re

TARGETS = "-fsycl-targets="
HOST_OPTIONS = "-fsycl-host-compiler-options="


def take(command: list[str], option: str) -> tuple[list[str], str]:
    """The command without `option VALUE`, and that value."""
    if option not in command[:-1]:
        return command, ""
    at = command.index(option)
    return command[:at] + command[at + 2 :], command[at + 1]


def value_of(command: list[str], option: str) -> str:
    _, value = take(command, option)
    return value


def without_aot(arguments: list[str]) -> list[str]:
    """Before 2.8, torch-xpu-ops has no way to ask for SPIR-V alone."""
    kept = []
    words = iter(arguments)
    for word in words:
        if word == "-Xs" or word.startswith("-Xsycl-target-backend"):
            next(words, None)  # The option's value goes too.
        elif word.startswith(TARGETS):
            kept.append(f"{TARGETS}spir64")
        else:
            kept.append(word)
    return kept


def without_fp64_emulation(command: list[str]) -> list[str]:
    """The option is all that makes a kernel's pass for AOT differ from that for SPIR-V."""
    return [word for word in command if word != "-fsycl-fp64-conv-emu"]


def quick_command(command: list[str]) -> list[str]:
    """Without optimising the host's code."""
    if "-c" in command and not has_host_compiler(command):
        return [*command, "-Xarch_host", "-O0"]
    return with_host_options(command, "-O0")


def debug_command(command: list[str]) -> list[str]:
    """For gdb, which sees the host's code."""
    if has_host_compiler(command):
        return with_host_options(command, "-O0", "-g")
    return [*quick_command(command), "-g"]


def with_larger_heap(command: list[str]) -> list[str]:
    """gcc spends a tenth of its pass over a kernel collecting garbage. This spares it that, for 300 MB more.

    The object stays the same, unless it has debug information, which lists gcc's options.
    """
    if has_debug_information(command):
        return command
    return with_host_options(command, "--param=ggc-min-heapsize=524288")


def with_prefix_map(command: list[str], directory: str, shown_as: str) -> list[str]:
    """The command, such that __FILE__ has `shown_as` for that directory in both passes."""
    option = f"-ffile-prefix-map={directory}={shown_as}"
    return [*with_host_options(command, option), option]


def has_debug_information(command: list[str]) -> bool:
    """Any -g but -g0 and -gcc-toolchain, even among the host compiler's options."""
    return any(re.search(r"(^|[ =])-g(?!0|cc)", word) for word in command)


def has_host_compiler(command: list[str]) -> bool:
    """Whether a separate compiler does the host pass."""
    return any(word.startswith("-fsycl-host-compiler=") for word in command)


def with_host_options(command: list[str], *options: str) -> list[str]:
    """The command with more options for the host compiler, if it has a separate one."""
    if not has_host_compiler(command):
        return command
    if not any(word.startswith(HOST_OPTIONS) for word in command):
        command = [*command, HOST_OPTIONS]
    added = " ".join(map(quoted, options))
    extended = []
    for word in command:
        if word.startswith(HOST_OPTIONS):
            word = f"{word} {added}"
        extended.append(word)
    return extended


def quoted(option: str) -> str:
    if " " in option:
        return f'"{option}"'
    return option
