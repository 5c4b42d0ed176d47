"""The manual's pages, and the examples in them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]

# A line, which a backslash or an open quotation continues, less its comment.
_COMMAND = re.compile(r"""^((?:'[^']*'|"[^"]*"|\\\n|[^'"#\n])+)(?:#.*)?$""", re.MULTILINE)


def snippets(language, *pages):
    fence = re.compile(rf"^```{language}\n(.*?)^```$", re.DOTALL | re.MULTILINE)
    return [code for page in pages or PAGES for code in fence.findall(page.read_text())]


def commands(*pages):
    return [line.strip() for code in snippets("sh", *pages) for line in _COMMAND.findall(code)]
