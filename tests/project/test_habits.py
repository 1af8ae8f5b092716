"""What users of kubectl expect of a command line."""

import os
import subprocess
import sys
from pathlib import Path

import typer
from typer.testing import CliRunner

from moorage.cli.main import app

PROGRAMS = Path(sys.executable).parent


def test_no_help_shows_a_value_for_a_flag_that_takes_none():
    for names in [(), *((name,) for name in typer.main.get_command(app).commands)]:
        result = CliRunner().invoke(app, [*names, "--help"])
        assert (result.exit_code, "--help" in result.output, "<bool>" in result.output) == (0, True, False), names


def test_the_shell_completes_commands_and_flags():
    for words, expected in (("moorage us", "usage"), ("moorage explain --qu", "--queue")):
        asked = {"_MOORAGE_COMPLETE": "complete_bash", "COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
        assert subprocess.check_output([PROGRAMS / "moorage"], env=os.environ | asked, text=True).split() == [expected]
