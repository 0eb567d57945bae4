"""Files that leave the machine: lock file, bundle manifest, SBOM."""
