"""Check the library against simulated truths, and write the tables of docs/validation.md."""

import argparse
import sys

from validation import calibration
from validation.cases import CASES


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m validation", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    calibrate = commands.add_parser("calibrate", help="simulation-based calibration")
    calibrate.add_argument("cases", nargs="*", help=f"some of {', '.join(CASES)}; by default all")
    study = commands.add_parser("defaults", help="how often the default settings work")
    study.add_argument("--seed", type=int, default=2030, help="another draws other problems")
    arguments = parser.parse_args()
    if arguments.command == "defaults":
        from validation import defaults

        defaults.main(arguments.seed)
    elif unknown := [name for name in arguments.cases if name not in CASES]:
        calibrate.error(f"no such case: {', '.join(unknown)}. Choose from {', '.join(CASES)}")
    elif not calibration.main(arguments.cases or list(CASES)):
        sys.exit(f"Calibration failed. The ranks are in {calibration.RANKS}.")


if __name__ == "__main__":
    main()
