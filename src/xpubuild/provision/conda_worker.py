"""The child process of `conda_client.py`, and the only module that imports py-rattler.

It reads a request on standard input and writes the answer to the file that its argument names.
Its current directory is a temporary one, which the parent removes.
"""

import asyncio
import itertools
import os
import ssl
import sys
from collections.abc import Sequence
from pathlib import Path

import msgspec
import rattler
from rattler import exceptions
from rattler.install import InstallerReporter
from rattler.networking.middleware import RetryMiddleware
from rattler.package_cache import PackageCache, ValidationMode

from xpubuild.provision import conda_client

RETRIES = 3
REQUEST_SECONDS = 600
# What a machine of another platform is taken to have. 2.28 is the glibc that PyTorch's own wheels need.
ASSUMED_SYSTEMS = {
    "linux-64": {"__unix": "0", "__linux": "4.18", "__glibc": "2.28"},
    "win-64": {"__win": "10"},
}


class Failure(Exception):
    def __init__(self, reason: object, exit_code: int) -> None:
        super().__init__(reason)
        self.exit_code = exit_code


class Ticks(InstallerReporter):
    def on_link_complete(self, index: int) -> None:
        os.write(sys.stdout.fileno(), b".")


def trust_what_downloads_trust() -> None:
    """rattler reads SSL_CERT_FILE in place of the system's bundle, and cannot start without any certificate."""
    from requests.utils import DEFAULT_CA_BUNDLE_PATH

    system = ssl.get_default_verify_paths()
    of_requests = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE") or DEFAULT_CA_BUNDLE_PATH
    bundles = []
    for path in (system.cafile, of_requests):
        if path and os.path.isfile(path):
            bundles.append(Path(path).read_bytes())
    merged = Path("certificates.pem").absolute()
    merged.write_bytes(b"\n".join(bundles))
    os.environ["SSL_CERT_FILE"] = str(merged)
    if system.capath:
        os.environ["SSL_CERT_DIR"] = system.capath


def system_of(platform: str) -> list[rattler.GenericVirtualPackage]:
    if platform == str(rattler.Subdir.current()):
        return [package.into_generic() for package in rattler.VirtualPackage.detect()]
    packages = []
    for name, version in ASSUMED_SYSTEMS[platform].items():
        package = rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
        )
        packages.append(package)
    return packages


async def find_records(request: conda_client.SolveRequest) -> list[rattler.RepoDataRecord]:
    # Given text, the solver would parse it strictly and refuse `name=version=build`.
    specs = [rattler.MatchSpec(spec, strict=False) for spec in request.specs]
    client = rattler.Client([RetryMiddleware(RETRIES)], timeout=REQUEST_SECONDS)
    # No index is kept: a prefix is solved once, and conda-forge serves its index in small parts.
    gateway = rattler.Gateway(cache_dir=Path("repodata").absolute(), client=client)
    platforms = [rattler.Subdir(request.platform), rattler.Subdir("noarch")]
    if request.with_dependencies:
        return await rattler.solve(
            [request.channel],
            specs,
            gateway=gateway,
            platforms=platforms,
            virtual_packages=system_of(request.platform),
            channel_relations="disabled",
            add_pip_as_python_dependency=True,
        )

    choices = []
    for spec in specs:
        answers = await gateway.query(
            [request.channel], platforms, [spec], recursive=False, channel_relations="disabled"
        )
        matches = []
        for records in answers:
            matches.extend(records)
        if not matches:
            raise Failure(f"No package matches {spec}.", conda_client.NO_MATCH)
        choices.append(sorted(matches, reverse=True))
    for chosen in itertools.product(*choices):
        if fit_each_other(chosen):
            return list(chosen)
    raise Failure(f"No builds of {', '.join(request.specs)} fit each other.", conda_client.NO_MATCH)


def fit_each_other(records: Sequence[rattler.RepoDataRecord]) -> bool:
    """A library that was built for another version of its neighbour installs, and fails only when it is loaded."""
    by_name = {record.name.normalized: record for record in records}
    for record in records:
        for dependency in record.depends:
            neighbour = by_name.get(dependency.split()[0])
            if neighbour and not rattler.MatchSpec(dependency, strict=False).matches(neighbour):
                return False
    return True


async def solve(request: conda_client.SolveRequest) -> list[conda_client.CondaPackage]:
    try:
        records = await find_records(request)
    except (exceptions.SolverError, exceptions.InvalidMatchSpecError) as error:
        raise Failure(error, conda_client.NO_MATCH) from error
    except (exceptions.GatewayError, exceptions.InvalidChannelError) as error:
        raise Failure(error, conda_client.CHANNEL_UNREADABLE) from error

    packages = []
    for record in records:
        sha256 = (record.sha256 or b"").hex()
        package = conda_client.CondaPackage(
            record.name.normalized, str(record.version), str(record.build), record.url, sha256
        )
        packages.append(package)
    return sorted(packages, key=lambda package: package.name)


async def install(request: conda_client.InstallRequest) -> None:
    records = []
    for file in request.files:
        try:
            records.append(await rattler.RepoDataRecord.from_package_archive(file))
        except (OSError, exceptions.IoError, exceptions.ExtractError) as error:
            raise Failure(f"{file} is not a conda package: {error}", conda_client.NOT_A_PACKAGE) from error
    # Prefixes hold hard links to the unpacked files, so a change in one prefix would spread to the next.
    cache = PackageCache.new_layered([request.unpacked], validation_mode=ValidationMode.full())
    await rattler.install(
        records,
        request.prefix,
        platform=rattler.Subdir(request.platform),
        execute_link_scripts=False,
        reporter=Ticks(),  # type: ignore[abstract]  # The methods left out do nothing.
        package_cache=cache,
    )


async def answer(request: conda_client.Request) -> object:
    if isinstance(request, conda_client.AddressRequest):
        return rattler.Channel(request.channel).base_url
    trust_what_downloads_trust()
    if isinstance(request, conda_client.SolveRequest):
        return await solve(request)
    await install(request)
    return None


def complain(error: Exception) -> None:
    os.write(sys.stderr.fileno(), str(error).encode(errors="replace"))


def main() -> int:
    request = msgspec.json.decode(sys.stdin.buffer.read(), type=conda_client.Request)
    try:
        result = asyncio.run(answer(request))
        Path(sys.argv[1]).write_bytes(msgspec.json.encode(result))
    except Failure as failure:
        complain(failure)
        return failure.exit_code
    except (OSError, exceptions.InstallerError, exceptions.IoError) as error:
        complain(error)
        return 1
    return 0


if __name__ == "__main__":
    # rattler's threads can abort the process if they still run while Python shuts down, so skip the shutdown.
    os._exit(main())
