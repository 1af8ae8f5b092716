"""The API server's address and the credentials for it, kept fresh as tokens and certificates rotate."""

import asyncio
import logging
import os
import ssl
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config import list_kube_config_contexts, load_incluster_config, load_kube_config

from moorage.kube.errors import CredentialsError

_REREAD_SECONDS = 60.0
_LOAD_SECONDS = 30.0
_RETRY_SECONDS = 1.0

# This logger reports each failure that it also raises, and Moorage reports those itself.
logging.getLogger("kubernetes_asyncio.config.kube_config").setLevel(logging.CRITICAL)


class Access(NamedTuple):
    """The address, headers and TLS settings for a request to the API server."""

    server: str
    headers: dict[str, str]
    tls: ssl.SSLContext
    server_name: str | None
    proxy: str | None


class Credentials:
    def __init__(self, kubeconfig: str | None) -> None:
        """Without a kubeconfig, the pod's service account is used, or outside a pod `~/.kube/config`."""
        in_pod = kubeconfig is None and "KUBERNETES_SERVICE_HOST" in os.environ
        self._kubeconfig = None if in_pod else kubeconfig or str(Path("~/.kube/config").expanduser())
        self._access: Access | None = None
        self._good_until = 0.0
        self._tls: tuple[object, ssl.SSLContext] | None = None
        self._lock = asyncio.Lock()

    def check(self) -> None:
        """Raises if the kubeconfig is missing or invalid, which retrying would not mend."""
        if self._kubeconfig is None:
            return
        if not any(Path(path).expanduser().exists() for path in self._kubeconfig.split(os.pathsep)):
            raise CredentialsError(f"there is no kubeconfig at {self._kubeconfig}; name one with --kubeconfig")
        try:
            list_kube_config_contexts(self._kubeconfig)
        except Exception as error:
            raise self._failure(error) from None

    async def current(self) -> Access:
        if self._access is None or time.monotonic() >= self._good_until:
            async with self._lock:
                if self._access is None or time.monotonic() >= self._good_until:
                    await self._renew()
        assert self._access is not None
        return self._access

    def rejected(self, access: Access) -> None:
        if self._access is access:
            self._access = None

    async def _renew(self) -> None:
        try:
            async with asyncio.timeout(_LOAD_SECONDS):
                self._access, lifetime = await self._load()
        except Exception as error:  # files, YAML and exec plugins can fail in any way
            if self._access is None:
                raise self._failure(error) from None
            lifetime = _RETRY_SECONDS  # the old credentials may well still work
        self._good_until = time.monotonic() + lifetime

    async def _load(self) -> tuple[Access, float]:
        config = Configuration()
        lifetime = _REREAD_SECONDS
        if self._kubeconfig is None:
            load_incluster_config(config, try_refresh_token=False)
        else:
            loader = await load_kube_config(self._kubeconfig, client_configuration=config)
            if expiry := getattr(loader, "exec_plugin_expiry", None):
                lifetime = max(0.8 * (expiry - datetime.now(UTC)).total_seconds(), _RETRY_SECONDS)
        token = config.api_key.get("BearerToken", "").strip()
        headers = {"User-Agent": "moorage"} | ({"Authorization": token} if token else {})
        return Access(config.host or "", headers, self._context(config), config.tls_server_name, config.proxy), lifetime

    def _context(self, config: Configuration) -> ssl.SSLContext:
        """The TLS context. It is reused while the files are unchanged, since connections are pooled by context."""
        files = (config.ssl_ca_cert, config.cert_file, config.key_file)
        content = config.verify_ssl, [Path(file).read_bytes() if file else None for file in files]
        if self._tls is None or self._tls[0] != content:
            context = ssl.create_default_context(cafile=config.ssl_ca_cert)
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # many clusters' CAs fail this, yet Go accepts them
            if config.cert_file:
                context.load_cert_chain(config.cert_file, config.key_file)
            if not config.verify_ssl:
                context.check_hostname = False
                context.verify_mode = ssl.CERT_NONE
            self._tls = content, context
        return self._tls[1]

    def _failure(self, error: Exception) -> CredentialsError:
        # A YAML error quotes the line that it stopped at, and that line may hold a key.
        mark = getattr(error, "problem_mark", None)
        cause = f"line {mark.line + 1} is not valid YAML" if mark else " ".join(str(error).split())
        source = f"the kubeconfig {self._kubeconfig}" if self._kubeconfig else "the pod's service account"
        return CredentialsError(f"cannot use {source}: {cause or type(error).__name__}")
