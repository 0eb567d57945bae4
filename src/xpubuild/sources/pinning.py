"""What a kind of source needs in order to say what it is right now."""

from collections.abc import Callable
from dataclasses import dataclass, field

from xpubuild.buildenv.fetcher import Fetcher
from xpubuild.formats.pins import Pin
from xpubuild.spec.build_spec import BuildSpec
from xpubuild.workdir.cache_folder import claim_cache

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

    def keep(self, key: str, pin: Pin) -> Pin:
        if pin.identity:
            self.kept[key] = pin
        return pin

    def before_fetching(self) -> None:
        claim_cache(self.spec.layout.cache)
