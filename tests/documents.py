"""The examples in the README and the manual."""

import re
import shlex

from helpers import CHECKOUT

PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]


def blocks(language, page="*"):
    texts = (file.read_text() for file in PAGES if file.match(page))
    return [b for text in texts for b in re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)]


def commands(page="*"):
    """The arguments of each line that calls mmflow."""
    lines = (line for block in blocks("sh", page) for line in block.splitlines())
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("mmflow ")]
