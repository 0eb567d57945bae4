"""An SPDX 2.3 bill of materials for a wheel."""

import json
import re
import time
from collections.abc import Sequence
from typing import NamedTuple

from xpubuild import __version__
from xpubuild.redact import without_credentials

_WHEEL = "SPDXRef-wheel"
_UNKNOWN = "NOASSERTION"


class Part(NamedTuple):
    name: str
    version: str
    relation: str  # how it stands to the wheel: BUILD_TOOL_OF, CONTAINED_BY, ANCESTOR_OF or PATCH_APPLIED
    git_url: str = ""


def sbom(name: str, version: str, file_name: str, sha256: str, epoch: int, parts: Sequence[Part]) -> str:
    wheel = _package(_WHEEL, name, version, _UNKNOWN)
    wheel["packageFileName"] = file_name
    wheel["checksums"] = [{"algorithm": "SHA256", "checksumValue": sha256}]
    packages = [wheel]
    relationships = [_relationship("SPDXRef-DOCUMENT", "DESCRIBES", _WHEEL)]
    for number, part in enumerate(parts):
        plain_name = re.sub(r"[^A-Za-z0-9.]+", "-", part.name)
        identifier = f"SPDXRef-{number}-{plain_name}"
        packages.append(_package(identifier, part.name, part.version, _download_location(part)))
        relationships.append(_relationship(identifier, part.relation, _WHEEL))
    document = {
        "spdxVersion": "SPDX-2.3",
        "dataLicense": "CC0-1.0",
        "SPDXID": "SPDXRef-DOCUMENT",
        "name": file_name,
        "documentNamespace": f"https://spdx.org/spdxdocs/{name}-{sha256}",
        "creationInfo": {
            "created": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(epoch)),
            "creators": [f"Tool: xpubuild-{__version__}"],
        },
        "packages": packages,
        "relationships": relationships,
    }
    return json.dumps(document, indent=1) + "\n"


def _package(identifier: str, name: str, version: str, location: str) -> dict[str, object]:
    return {
        "SPDXID": identifier,
        "name": name,
        "versionInfo": version,
        "downloadLocation": location,
        "filesAnalyzed": False,
    }


def _relationship(element: str, kind: str, other: str) -> dict[str, str]:
    return {"spdxElementId": element, "relationshipType": kind, "relatedSpdxElement": other}


def _download_location(part: Part) -> str:
    """The document goes out with the wheel, so it names no local path and no address that holds a login."""
    has_login = without_credentials(part.git_url) != part.git_url
    if has_login or not part.git_url.startswith("https://"):
        return _UNKNOWN
    return f"git+{part.git_url}@{part.version}"
