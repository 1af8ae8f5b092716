"""`python -m moorage.cli`."""

from moorage.cli.main import app

app(prog_name="moorage")
