"""The examples of docs/python.md. Each block names its file in its first line."""

import re
from pathlib import Path

PAGE = (Path(__file__).parents[2] / "docs/python.md").read_text()


def save_examples(folder):
    for block in re.findall(r"```(?:python|yaml)\n(.*?)```", PAGE, re.DOTALL):
        (folder / block.splitlines()[0].removeprefix("# ")).write_text(block)
