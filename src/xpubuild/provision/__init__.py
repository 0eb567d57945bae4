"""Installs what a build needs: system packages, toolchains, the sandbox's root and the emulated device."""
