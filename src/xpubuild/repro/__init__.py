"""From a bug report to the same build: report, repro and bundle."""
