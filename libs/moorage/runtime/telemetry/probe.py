"""A health check for an image without curl: `python3 -m moorage.runtime.telemetry.probe HOST:PORT/PATH`.

It prints the answer, and exits with 1 unless that is a 200. It imports little, since it runs every few seconds.
"""

import sys
from contextlib import closing
from http.client import HTTPConnection, HTTPException

_PATIENCE_SECONDS = 8


def probe(target: str) -> tuple[bool, str]:
    address, _, path = target.partition("/")
    try:
        with closing(HTTPConnection(address, timeout=_PATIENCE_SECONDS)) as connection:
            connection.request("GET", f"/{path}")
            answer = connection.getresponse()
            return answer.status == 200, answer.read().decode(errors="replace").strip()
    except (OSError, HTTPException) as error:
        return False, f"{address} does not answer: {error}"


if __name__ == "__main__":
    healthy, text = probe(sys.argv[1])
    print(text)
    sys.exit(not healthy)
