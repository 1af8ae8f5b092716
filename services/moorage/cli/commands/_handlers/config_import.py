"""`moorage config import`: prints Moorage's counterpart of another scheduler's configuration."""

import sys
from pathlib import Path

import msgspec

from moorage.cli._render.wording import say, say_json
from moorage.model.values import printable
from moorage.planner.configuration._importing import import_configuration
from moorage.planner.configuration.errors import ConfigError
from moorage.planner.configuration.parsing import read_limited


def run_import(file: Path, *, drops_hard_rules: bool, as_json: bool) -> None:
    try:
        imported = import_configuration(read_limited(lambda: sys.stdin.buffer if str(file) == "-" else file.open("rb")))
    except ConfigError as error:
        raise ConfigError(printable(f"{file}: {error}")) from None
    if (hard := [each for each in imported.left_out if each.is_hard_rule]) and not drops_hard_rules:
        rules = "; ".join(f"{each.field} ({each.why})" for each in hard)
        advice = "Keep the pods that need them with their scheduler, or pass --drop-hard-rules"
        raise ConfigError(printable(f"{file} has hard rules that cannot be carried over: {rules}. {advice}"))
    if as_json:
        say_json(msgspec.json.format(msgspec.json.encode(imported)))
        return
    notes = [f"#   {each.field}: {each.why}{' (a hard rule)' * each.is_hard_rule}" for each in imported.left_out]
    say(*["# No counterpart:"] * bool(notes), *notes, *msgspec.yaml.encode(imported.config).decode().splitlines())
