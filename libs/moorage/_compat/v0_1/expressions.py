"""An nftables expression of release 0.1.0 that the enforcer no longer uses."""

from moorage.enforcer.nft.codec import attribute
from moorage.enforcer.nft.expressions import KEY, _expression


def is_in(name: str) -> bytes:
    return _expression("lookup", attribute(1, name), attribute(2, KEY))
