"""The pages of the manual, and the examples in them."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# The code blocks of release 0.1.0's manual. Never change them: they stand for the programs that users have.
RELEASED = sorted((ROOT / "tests" / "released_manual").glob("*.txt"))


def name(page):
    return str(page.relative_to(ROOT))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def commands(page, program):
    """The words from `program` on, for each command that runs it."""
    found = []
    for line in "".join(blocks(page, "sh")).replace("&&", "\n").splitlines():
        words = shlex.split(line, comments=True)
        for place, word in enumerate(words):
            if re.fullmatch(program, word):
                found.append(words[place:])
    return found
