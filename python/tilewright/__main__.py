"""`python -m tilewright`, and the `tilewright` command."""

import sys

from tilewright._run_command import run_program


def main() -> int:
    # The other commands import NumPy, whose threads a program may want to set first.
    if sys.argv[1:2] == ["run"]:
        return run_program(sys.argv[2:])
    from tilewright import cli

    return cli.main()


if __name__ == "__main__":
    sys.exit(main())
