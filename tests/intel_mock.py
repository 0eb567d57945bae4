"""Signed repositories and installers with Intel's names and paths, which wrap conda-forge's compiler."""

import os
from pathlib import Path

from harness import script, sh

BUNDLE, PTI = "opt/intel/oneapi/pytorch-gpu-dev-0.5", "opt/intel/oneapi/pti/0.9"
LIBRARIES = "usr/lib/x86_64-linux-gnu"
TRACING_HEADER = "level_zero/layers/zel_tracing_api.h"
PTI_CONFIG = """
add_library(Pti::pti_view INTERFACE IMPORTED)
target_link_libraries(Pti::pti_view INTERFACE pti_view)
target_include_directories(Pti::pti_view INTERFACE "${CMAKE_CURRENT_LIST_DIR}/../../../include")
"""


def toolchain_files(toolchain):
    """Like Intel's, the script fails under `set -u`, reads its caller's arguments, and minds a second run."""
    compiler = f"""
[ $# = 0 ] || exit 9
[ -z "$SETVARS_COMPLETED" ] || {{ echo "sourced twice"; return 3; }}
export SETVARS_COMPLETED=1 CMPLR_ROOT={toolchain} PATH=$PATH:{toolchain}/bin
export OCL_ICD_FILENAMES={toolchain}/lib/intel-ocl-cpu/libintelocl.so$OCL_ICD_FILENAMES
export LD_LIBRARY_PATH={toolchain}/lib LIBRARY_PATH={toolchain}/sycl-runtime
"""
    pti = 'export CMAKE_PREFIX_PATH="$(dirname "${BASH_SOURCE[0]}")/../lib/cmake/pti:$CMAKE_PREFIX_PATH"\n'
    return {
        "intel-for-pytorch-gpu-dev-0.5": {f"{BUNDLE}/oneapi-vars.sh": compiler},
        "intel-pti-dev-0.9": {
            f"{PTI}/env/vars.sh": pti,
            f"{PTI}/lib/cmake/pti/PtiConfig.cmake": PTI_CONFIG,
            f"{PTI}/include/pti/pti_view.h": f"#include <{TRACING_HEADER}>\n",
        },
    }


def write_installers(directory, toolchain):
    """They refuse to run unless they are called as Intel documents it."""
    names = ("l_intel-for-pytorch-gpu-dev_p_0.5.3.36_offline.sh", "l_intel-pti-dev_p_0.9.0.38_offline.sh")
    for name, files in zip(names, toolchain_files(toolchain).values(), strict=True):
        lines = ["#!/bin/sh", 'case "$*" in *"-a --silent --eula accept --install-dir "*) ;; *) exit 0 ;; esac']
        lines += ['while [ "$1" != --install-dir ]; do shift; done', 'mkdir -p "$HOME/intel/installercache"']
        for path, text in files.items():
            target = f'"$2/{path.removeprefix("opt/intel/oneapi/")}"'
            lines += [f'mkdir -p "$(dirname {target})"', f"cat >{target} <<'END'\n{text}\nEND"]
        script(directory / "akdlm/IRC_NAS/884eaa22-d56f-45dc-9a65-901f1c625f9e" / name, "\n".join(lines) + "\n")


class Repositories:
    """`top` is served in place of all three of Intel's repository hosts."""

    def __init__(self, top, toolchain):
        self.top, self.scratch = top, top / "scratch"
        (self.scratch / "gnupg").mkdir(parents=True, mode=0o700)
        self.env = {**os.environ, "GNUPGHOME": str(self.scratch / "gnupg")}
        self.fingerprint, self.other_fingerprint = self._key("Repository"), self._key("Another")
        for path in ("gpu/intel-graphics.key", "intel-gpg-keys/GPG-PUB-KEY-INTEL-SW-PRODUCTS.PUB"):
            script(top / path, self._gpg("--armor", "--export", self.fingerprint))
        script(top / "other.key", self._gpg("--armor", "--export", self.other_fingerprint))
        driver, loader = {f"{LIBRARIES}/libze_intel_gpu.so.1": ""}, {f"{LIBRARIES}/libze_loader.so.1": ""}
        ocloc, intel = {"usr/bin/ocloc": "#!/bin/sh\necho pvc\n"}, toolchain_files(toolchain)
        headers = {f"usr/include/{TRACING_HEADER}": "#pragma once\n"}
        self._apt("intel-for-pytorch-gpu-dev", "all", "main", intel)
        # The loader has its older name here, so that names must be probed.
        rolling = {
            "intel-opencl-icd": {},
            "libze-intel-gpu1": driver,
            "level-zero": loader,
            "libze-dev": headers,
            "intel-ocloc": ocloc,
        }
        self._apt("gpu/ubuntu", "jammy", "unified", rolling)
        self._rpm("intel-for-pytorch-gpu-dev", intel)
        graphics = {
            "intel-opencl": {},
            "intel-level-zero-gpu": driver,
            "level-zero": loader,
            "level-zero-devel": headers,
            "intel-ocloc": ocloc,
        }
        self._rpm("graphics", graphics)
        for path in ("gpu/rhel/9.2/lts/2350/unified/intel-gpu-9.2.repo", "gpu/sles/15sp5/unified/intel-gpu-15sp5.repo"):
            text = "[intel-graphics]\nname=Graphics\nbaseurl=https://repositories.intel.com/graphics\nenabled=1\n"
            script(top / path, text + "gpgcheck=1\ngpgkey=https://repositories.intel.com/gpu/intel-graphics.key\n")
        # The programs themselves are Debian's, and in the root already.
        base = "gcc gcc-c++ make git python3.11-devel gnupg2 gcc12-c++ python311 python311-devel gpg2"
        self._rpm("base", dict.fromkeys(base.split(), {}))  # noqa: RUF024
        sh("gpgconf", "--kill", "all", env=self.env)

    def _gpg(self, *arguments):
        return sh("gpg", "--batch", *arguments, env=self.env).stdout

    def _key(self, name):
        self._gpg("--passphrase", "", "--quick-generate-key", f"{name} key", "rsa2048", "sign", "never")
        return self._gpg("--with-colons", "--list-keys", f"={name} key").split("fpr:")[1].strip(":")[:40]

    def _tree(self, kind, name, files):
        tree = self.scratch / kind / name
        tree.mkdir(parents=True)
        for path, text in files.items():
            script(tree / path, text)
        return tree

    def _apt(self, directory, suite, component, packages):
        fields = f"Codename: {suite}\nArchitectures: amd64\nComponents: {component}\nSignWith: {self.fingerprint}\n"
        script(self.top / directory / "conf/distributions", fields)
        for name, files in packages.items():
            tree = self._tree("deb", name, files)
            control = f"Package: {name}\nVersion: 2\nArchitecture: amd64\nSection: devel\nPriority: optional\n"
            control += "Depends: libze-intel-gpu1 (>= 2)\n" * (name == "intel-ocloc")
            script(tree / "DEBIAN/control", control + "Maintainer: xpubuild\nDescription: A mock\n")
            sh("dpkg-deb", "--root-owner-group", "--build", tree)
            sh("reprepro", "--basedir", self.top / directory, "includedeb", suite, f"{tree}.deb", env=self.env)

    def _rpm(self, directory, packages):
        target = self.top / directory / "packages"
        for name, files in packages.items():
            tree, spec = self._tree("rpm", name, files), self.scratch / f"{name}.spec"
            header = f"Name: {name}\nVersion: 2\nRelease: 1\nSummary: A mock\nLicense: none\nAutoReqProv: no\n"
            listed = "".join(f"/{path}\n" for path in files)
            spec.write_text(f"{header}%description\nA mock\n%install\ncp -a {tree}/. %{{buildroot}}\n%files\n{listed}")
            defines = (
                f"_rpmdir {target}",
                f"_topdir {self.scratch}/top",
                f"_dbpath {self.scratch}/db",
                "__os_install_post %{nil}",
            )
            sh("rpmbuild", "-bb", *(f"--define={define}" for define in defines), spec)
        sh(
            "rpmsign",
            "--addsign",
            f"--define=_gpg_name {self.fingerprint}",
            "--define=__gpg /usr/bin/gpg",
            *Path(target).rglob("*.rpm"),
            env=self.env,
        )
        sh("createrepo_c", self.top / directory)
        self._gpg(
            "--local-user", self.fingerprint, "--armor", "--detach-sign", self.top / directory / "repodata/repomd.xml"
        )
