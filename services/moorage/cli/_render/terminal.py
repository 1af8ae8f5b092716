"""The console. Names and messages come from users, so they are printed as plain text and never read as markup."""

from rich.console import Console
from rich.text import Text

from moorage.model.values import printable

console = Console(markup=False, emoji=False, highlight=False)


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)
