"""The examples in the README and the docs."""

import re
import shlex

from fishlib.files import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def list_code_blocks(language):
    pattern = rf"```{language}\n(.*?)```"
    return [
        block for page in PAGES for block in re.findall(pattern, page.read_text("utf-8"), re.DOTALL)
    ]


def list_fishlib_commands():
    lines = re.findall(
        r"^(?:python -m )?fishlib (.*)", "".join(list_code_blocks("sh")), re.MULTILINE
    )
    return [shlex.split(line, comments=True) for line in lines]
