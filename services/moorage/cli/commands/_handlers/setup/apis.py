"""Creates the CRDs that are missing. One that is installed may be Koordinator's, and is never touched."""

from moorage.kube.client import Client
from moorage.kube.credentials import Credentials
from moorage.kube.errors import StatusError
from moorage.kube.manifests import CRDS, shipped


async def make_crds(kubeconfig: str | None) -> None:
    (credentials := Credentials(kubeconfig)).check()
    async with Client(credentials) as client:
        for crd in map(shipped, ("noderesourcetopologies", "nodeslos")):
            try:
                await client.request("POST", CRDS, crd)
                print(f"Created the CRD {crd['metadata']['name']}")
            except StatusError as error:
                if error.code != 409:
                    raise
                print(f"Kept the CRD {crd['metadata']['name']}")
