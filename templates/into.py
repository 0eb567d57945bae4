"""Written by xpubuild, so that this environment imports its build with nothing sourced. pip removes it with that."""

import os
import site
import sys


def set_up(package, variables, directories, libraries, editable):
    for file in editable:
        # The build's own venv is on the path only for as long as its file takes to find the checkout.
        directory, name = os.path.split(file)
        sys.path.append(directory)
        site.addpackage(directory, name, None)
        sys.path.remove(directory)
    sys.meta_path.insert(0, BeforeImport(package, variables, directories, libraries))


class BeforeImport:
    """It finds no module. Programs that never import the package pay nothing."""

    def __init__(self, package, variables, directories, libraries):
        self.package, self.variables, self.directories, self.libraries = package, variables, directories, libraries

    def find_spec(self, name, path=None, target=None):
        if name != self.package:
            return
        self.package = None
        for variable, value in self.variables.items():
            os.environ.setdefault(variable, value)
        for directory in filter(os.path.isdir, self.directories):
            os.add_dll_directory(directory)
            os.environ["PATH"] = directory + os.pathsep + os.environ.get("PATH", "")
        load(self.libraries)


def load(libraries):
    """The loader then takes these for their names. One that needs another gets its turn again."""
    while libraries:
        failed = [path for path in libraries if not (opens(os.path.basename(path), os.RTLD_NOLOAD) or opens(path))]
        libraries = failed if failed != libraries else []


def opens(library, mode=0):
    import ctypes

    try:
        ctypes.CDLL(library, mode)
    except OSError:
        return False
    return True
