"""What `tracing` and its OpenTelemetry backend `otlp` share: trace ids, the attribute type and the logger."""

import hashlib
import logging
from collections.abc import Mapping

logger = logging.getLogger("moorage.tracing")

Attributes = Mapping[str, str | int]


def trace_id(uid: str) -> str:
    """A pod's trace id, derived from its uid so that it survives restarts. A UUID's fixed bits would skew sampling."""
    return hashlib.sha256(uid.encode()).hexdigest()[:32]
