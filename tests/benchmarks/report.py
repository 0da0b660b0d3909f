"""Run benchmarks, and write their tables to the manual's appendix.

python -m tests.benchmarks.report ["command" ...]

Each heading of the appendix is a command. With none given, all are run, which takes hours.
"""

import re
import subprocess
import sys
from pathlib import Path

APPENDIX = Path(__file__).parents[2] / "docs/appendix.md"


def write(command, output):
    """Replace the tables below a heading and its paragraph."""
    tables = re.findall(r"(?m)(?:^\|.*\n)+", re.sub(r"(?m)^[^|\n].*\n", "", output))
    section = rf"(?m)(^## `{re.escape(command)}`\n\n(?:.+\n)+)(?:\n(?:\|.*\n)+)*"
    text = APPENDIX.read_text("utf-8")
    APPENDIX.write_text(re.sub(section, lambda old: "\n".join([old[1], *tables]), text), "utf-8")


if __name__ == "__main__":
    for command in sys.argv[1:] or re.findall(r"(?m)^## `(.*)`", APPENDIX.read_text("utf-8")):
        module, *arguments = command.split()
        call = [sys.executable, "-m", f"tests.benchmarks.{module}", *arguments]
        write(command, subprocess.check_output(call, text=True))
