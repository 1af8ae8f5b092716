"""What can go wrong between Moorage and the API server. Each message is one line for an operator."""


class KubeError(Exception):
    """It may pass, so callers say it once and try again."""


class UnreachableError(KubeError):
    """No answer came. A write may or may not have happened."""


class CredentialsError(KubeError):
    """No request was sent."""


class StatusError(KubeError):
    def __init__(self, code: int, message: str, retry_after: float | None = None) -> None:
        advice = {401: ". Check the credentials", 403: ". Check Moorage's RBAC rules"}.get(code, "")
        self.code = code
        self.message = " ".join(message.split())
        self.retry_after = retry_after
        super().__init__(f"the API server answered {code}: {self.message}{advice}")

    @property
    def is_transient(self) -> bool:
        return self.code == 429 or self.code >= 500

    @property
    def changed_or_gone(self) -> bool:
        return self.code in (404, 409)
