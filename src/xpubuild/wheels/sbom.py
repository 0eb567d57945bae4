"""An SPDX 2.3 bill of materials for a wheel."""

import json
import re
import time
from collections.abc import Sequence
from typing import NamedTuple

from xpubuild.redact import without_credentials


class Part(NamedTuple):
    name: str
    version: str
    relation: str  # how it stands to the wheel: BUILD_TOOL_OF, CONTAINED_BY, ANCESTOR_OF or PATCH_APPLIED
    git_url: str = ""


def sbom(name: str, version: str, file_name: str, sha256: str, epoch: int, parts: Sequence[Part]) -> str:
    def package(identifier: str, title: str, release: str, location: str = "NOASSERTION") -> dict[str, object]:
        fields = {"SPDXID": identifier, "name": title, "versionInfo": release, "downloadLocation": location}
        return {**fields, "filesAnalyzed": False}

    def relation(element: str, kind: str, other: str) -> dict[str, str]:
        return {"spdxElementId": element, "relationshipType": kind, "relatedSpdxElement": other}

    wheel = "SPDXRef-wheel"
    checksums = [{"algorithm": "SHA256", "checksumValue": sha256}]
    packages = [{**package(wheel, name, version), "packageFileName": file_name, "checksums": checksums}]
    relationships = [relation("SPDXRef-DOCUMENT", "DESCRIBES", wheel)]
    for number, part in enumerate(parts):
        public = part.git_url.startswith("https://") and without_credentials(part.git_url) == part.git_url
        identifier = f"SPDXRef-{number}-{re.sub(r'[^A-Za-z0-9.]+', '-', part.name)}"
        location = f"git+{part.git_url}@{part.version}" if public else "NOASSERTION"
        packages.append(package(identifier, part.name, part.version, location))
        relationships.append(relation(identifier, part.relation, wheel))
    document = {
        "spdxVersion": "SPDX-2.3",
        "dataLicense": "CC0-1.0",
        "SPDXID": "SPDXRef-DOCUMENT",
        "name": file_name,
        "documentNamespace": f"https://spdx.org/spdxdocs/{name}-{sha256}",
        "creationInfo": {
            "created": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(epoch)),
            "creators": ["Tool: xpubuild"],
        },
        "packages": packages,
        "relationships": relationships,
    }
    return json.dumps(document, indent=1) + "\n"
