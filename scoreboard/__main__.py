"""Run the named runtimes, or all that can run here, and write docs/scoreboard.md."""

import argparse
import json
import sys
from pathlib import Path

from qref.errors import QrefError, UnsupportedError
from scoreboard import page, recording, sources


def main() -> None:
    parser = argparse.ArgumentParser("python -m scoreboard", description=__doc__)
    parser.add_argument("runtimes", nargs="*", metavar="NAME")
    parser.add_argument("--page", action="store_true", help="run nothing")
    parser.add_argument("--report", type=Path, help="record this output of `qref conform --json`")
    parser.add_argument("--device", help="what it ran on; this processor by default")
    options = parser.parse_args()
    if options.report and not (len(options.runtimes) == 1 and options.device):
        parser.error("--report needs one runtime and --device")

    for name in [] if options.page else options.runtimes or sources.runtime_names():
        try:
            report = _read(options.report) if options.report else recording.run(name)
        except UnsupportedError as reason:
            if options.runtimes:
                raise
            print(f"{name} keeps its recorded row: {reason}")
            continue
        print(report["name"], report["counts"], flush=True)
        recording.record(name, report, options.device or recording.this_processor())
    page.PAGE.write_text(page.render(), "utf-8")


def _read(path: Path) -> dict:
    (report,) = json.loads(path.read_text("utf-8"))["reports"]
    return report


if __name__ == "__main__":
    try:
        main()
    except QrefError as error:
        sys.exit(f"scoreboard: {error}")
