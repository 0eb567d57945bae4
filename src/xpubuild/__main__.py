"""The `xpubuild` console script."""

from xpubuild.cli.program import run
from xpubuild.tasks import COMMANDS


def main() -> None:
    run(COMMANDS)


if __name__ == "__main__":
    main()
