"""What `tracing` and its OpenTelemetry backend `otlp` share: trace ids, the attribute type and the logger."""

import hashlib
import logging
from collections.abc import Mapping

logger = logging.getLogger("moorage.tracing")

Attributes = Mapping[str, str | int]


def trace_id(uid: str) -> str:
    """So a pod keeps its trace through any restart. Hashed, since a UUID's fixed bits would skew ratio sampling."""
    return hashlib.sha256(uid.encode()).hexdigest()[:32]
