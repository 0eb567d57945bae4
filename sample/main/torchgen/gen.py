"""Fills a template with a list of operators: `python -m torchgen.gen TEMPLATES OPERATORS OUTPUT`."""

import sys
from pathlib import Path
from string import Template

templates, operators, output = map(Path, sys.argv[1:])
names = [line[2:] for line in operators.read_text().splitlines() if line.startswith("- ")]
template = Template((templates / "RegisterDispatchKey.cpp").read_text())
output.write_text(template.substitute(operators=" ".join(names)))
