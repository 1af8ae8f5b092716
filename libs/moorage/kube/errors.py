"""What can go wrong between Moorage and the API server. Each message is one line for an operator."""


class KubeError(Exception):
    """A failure of the API server that may be temporary, so callers log it once and try again."""


class UnreachableError(KubeError):
    """The API server did not answer. A write may or may not have happened."""


class CredentialsError(KubeError):
    """The credentials cannot be loaded, so no request was sent."""


class StatusError(KubeError):
    """The API server answered with an error status."""

    def __init__(self, code: int, message: str, retry_after: float | None = None) -> None:
        advice = {401: ". Check the credentials", 403: ". Check Moorage's RBAC rules"}.get(code, "")
        self.code = code
        self.message = " ".join(message.split())
        self.retry_after = retry_after
        self.follows_doubt = False
        """Whether an earlier try of the same request may have taken effect, or may yet."""
        super().__init__(f"the API server answered {code}: {self.message}{advice}")

    @property
    def is_transient(self) -> bool:
        return self.code == 429 or self.code >= 500

    @property
    def changed_or_gone(self) -> bool:
        return self.code in (404, 409)

    @property
    def is_refusal(self) -> bool:
        """Whether the request was turned away before it reached storage, so that it cannot have taken effect."""
        by_webhook = self.code == 500 and "failed calling webhook" in self.message
        return self.code in (400, 401, 403, 422, 429) or by_webhook
