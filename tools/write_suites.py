"""Writes the generated suites: python -m tools.write_suites FOLDER"""

import argparse
from pathlib import Path

from nvlibs_test.cases.suites import generated_suites, suite_text
from nvlibs_test.reporting.files import write_atomically


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    for name in generated_suites():
        write_atomically(folder / f"{name}.textproto", suite_text(name))


if __name__ == "__main__":
    main()
