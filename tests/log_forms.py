"""Harmless lines to put around a failure, and the forms in which a log reaches `explain`."""

import gzip
import io
import re

from xpubuild.diagnose.explain.root_cause import explain_stream

GOOD = """\
$ cmake -DCMAKE_CXX_FLAGS=-Werror=format ..
fatal: not a git repository (or any of the parent directories): .git
-- Performing Test HAS_WERROR_FORMAT - Failed
-- Could NOT find SYCL (missing: SYCL_INCLUDE_DIR)
CMake Warning at cmake/Dependencies.cmake:90 (message):
  Not compiling with CUDA.  Could NOT find SYCL.  Suppress this warning with
  probe.cpp:3:1: error: 'x' was not declared in this scope
/b/CMakeFiles/CMakeScratch/TryCompile-1/src.c:1:10: fatal error: arm_neon.h: No such file or directory
[7/9] Building CXX object c10/CMakeFiles/c10.dir/util/error.cpp.o
/usr/bin/c++ -Werror -Wno-error=deprecated -Werror=return-type -c error.cpp
a.cpp:4:2: warning: 'sycl::old' is deprecated: error: use the new one [-Wdeprecated-declarations]
    4 |   fail("error: No space left on device");
a.cpp(9): warning C4996: 'sycl::old': was declared deprecated
WARNING: Retrying (Retry(total=4)) after connection broken by 'ProxyError('Cannot connect to proxy.')'
Setting up liberror-perl (0.17-1) ...
"""
ENDING = "ninja: build stopped: subcommand failed.\nerror: The compile stage failed.\n"


def prefixed(prefix):
    return lambda log: "".join(f"{prefix}{line}\n" for line in log.splitlines()).encode()


FORMS = {
    "plain": str.encode,
    "crlf": lambda log: log.replace("\n", "\r\n").encode(),
    "colour": lambda log: re.sub(r"\w+", "\x1b[01;31m\x1b[K\\g<0>\x1b[m", log).encode(),
    "web-page": lambda log: log.replace(" ", "\N{NO-BREAK SPACE}").encode(),
    "actions": prefixed("2025-01-02T03:04:05.1234567Z "),
    "buildkit-in-jenkins": prefixed("[2025-01-02T03:04:05.123Z] #12 345.6 "),
    "compose": prefixed("builder-1  | "),
    "utf-16": lambda log: log.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-without-mark": lambda log: log.encode("utf-16-le"),
    "gzip": lambda log: gzip.compress(log.encode()),
}


def explain(log):
    if isinstance(log, str):
        log = log.encode()
    return explain_stream(io.BytesIO(log))
