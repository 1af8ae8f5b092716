"""What some tests need of the machine. In CI a lack fails them; elsewhere it skips them."""

import os
import shutil

import pytest


def need(holds, what):
    if not holds:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"this test needs {what}")


def need_root(*programs):
    need(os.geteuid() == 0, "root")
    for program in programs:
        need(shutil.which(program), f"the program {program}")
