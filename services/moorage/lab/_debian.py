"""Unpacks Debian packages into a folder, without root and without changing the machine's own packages."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from moorage.lab.errors import LabError

_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
_OPTIONS = ("Acquire::Languages=none", "Acquire::Retries=1", "Acquire::http::Timeout=15")


def unpack(names: tuple[str, ...], prefix: Path, suite: str | None = None) -> None:
    """Unpacks the first of the packages that exists.

    It comes from the machine's own sources or, given a suite such as "testing", from that suite of the Debian mirror
    among them. apt checks the signatures. It gets package lists of its own: a fresh machine has none, and only root
    may update them.
    """
    if not shutil.which("apt-get"):
        raise LabError(f"cannot fetch {names[0]}: this machine has no apt-get")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "lists/partial").mkdir(parents=True)
        apt = ["apt-get", "-q", f"-oDir::State::Lists={folder}/lists", f"-oDir::Cache={folder}"]
        apt += [f"-o{option}" for option in _OPTIONS]

        def run(*command: str | Path, check: bool = True) -> subprocess.CompletedProcess[str]:
            return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=check)

        try:
            run(*apt, "update", check=not suite)  # with a suite, only the Debian mirror among the sources has to work
            if suite:
                mirrors = run(*apt, "indextargets", "--format=$(REPO_URI)", "Label: Debian").stdout.split()
                if not mirrors:
                    raise LabError(f"cannot fetch {names[0]} from Debian {suite}: apt reaches no Debian mirror")
                (folder / "sources.list").write_text(f"deb [signed-by={_KEYRING}] {mirrors[0]} {suite} main\n")
                apt += [f"-oDir::Etc::SourceList={folder}/sources.list", "-oDir::Etc::SourceParts=-"]
                run(*apt, "update", "--error-on=any")
            for name in names:
                if run(*apt, "download", name, check=name == names[-1]).returncode == 0:
                    break
            run("dpkg", "-x", next(folder.glob("*.deb")), prefix)
        except subprocess.CalledProcessError as error:
            cause = " ".join(error.stderr.strip().splitlines()[-2:])
            raise LabError(f"cannot fetch {names[0]}: {cause}") from None
