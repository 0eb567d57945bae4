"""What a kind of source needs in order to say what it is right now."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field

from xpubuild.buildenv.fetcher import Fetcher
from xpubuild.files import signature_of
from xpubuild.formats.pins import Pin
from xpubuild.spec.build_spec import BuildSpec
from xpubuild.workdir.cache_folder import use_cache

# Only the network could tell.
UNKNOWN = Pin(identity="")


@dataclass(frozen=True)
class Pinner:
    spec: BuildSpec
    fetcher: Fetcher
    known: dict[str, Pin]  # from the workdir or a bundle, by the origin's key
    may_fetch: bool
    follow: bool  # whether a branch that is known is asked for again
    warn: Callable[[str], None]
    read_facts: bool = True  # whether it matters which release the source is
    kept: dict[str, Pin] = field(default_factory=dict)  # for the workdir to know next time
    warnings: list[str] = field(default_factory=list)  # about a checkout, for `plan` and `build` to show

    def keep(self, key: str, pin: Pin) -> Pin:
        if pin.identity:
            self.kept[key] = pin
        return pin

    def of_file(self, key: str, path: str, read: Callable[[], Pin]) -> Pin:
        """Reading a gigabyte before every build would be slow."""
        key += f" {signature_of(os.stat(path))}"
        return self.keep(key, self.known.get(key) or read())

    def before_fetching(self) -> None:
        use_cache(self.spec.layout.cache)
