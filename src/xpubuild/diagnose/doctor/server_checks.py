"""Whether the servers that a build needs answer."""

import re
import sys
from collections.abc import Sequence

from xpubuild.config.places import is_url
from xpubuild.diagnose.doctor.check import Check, verdict
from xpubuild.engine.stage import Step
from xpubuild.environment.fetcher import CONDA_FORGE, PIP, Fetcher
from xpubuild.provision import conda_client
from xpubuild.system.download import reachable
from xpubuild.system.machine import Machine

_FIX = "Set HTTPS_PROXY, or map the address with [mirrors] in xpubuild.toml; or build with --offline --bundle FILE."


def server_checks(fetcher: Fetcher, steps: Sequence[Step]) -> list[Check]:
    from concurrent.futures import ThreadPoolExecutor

    needed: list[str] = []
    for step in steps:
        needed += step.downloads + step.servers
    addresses = [_address_of(fetcher, name) for name in dict.fromkeys(needed)]
    # One question a server.
    by_server = {_server_of(address): address for address in addresses if _can_be_asked(address)}
    with ThreadPoolExecutor(8) as pool:
        problems = dict(zip(by_server, pool.map(reachable, by_server.values()), strict=True))
    return [
        verdict("server", not problem, f"{server}: {problem or 'answers'}", _FIX)
        for server, problem in problems.items()
    ]


def _address_of(fetcher: Fetcher, name: str) -> str:
    if name == CONDA_FORGE:
        return conda_client.channel_address(fetcher.registry(CONDA_FORGE))
    if name == PIP:
        return fetcher.registry(PIP) or _pips_own_index()
    return name


def _pips_own_index() -> str:
    # pip's help shows the index that its settings give.
    env = {**Machine().environment(), "COLUMNS": "500"}
    usage = Machine().capture([sys.executable, "-m", "pip", "download", "--help"], env).text
    return "".join(re.findall(r"Python Package Index \(default:?\s+([^\s)]+)", usage))


def _can_be_asked(address: str) -> bool:
    """Not git's own protocols."""
    return bool(address) and (address.startswith(("http", "file:")) or not is_url(address))


def _server_of(address: str) -> str:
    server = re.match(r"\w+://[^/]+", address)
    if server is None:
        return address
    return server[0]
