"""A scheduler name is in use while its original scheduler has a pod, even without a Lease."""

import pytest

from moorage.planner.configuration.names import name_of_running
from tests.support.manifests import pod
from tests.support.world import fact_of

CRITICAL = 2_000_000_000


@pytest.mark.parametrize(
    ("options", "names", "leases", "is_in_use"),
    [
        ({"namespace": "volcano-system"}, ["moorage", "volcano"], {}, True),
        ({"namespace": "platform", "priority": CRITICAL}, ["volcano"], {}, True),
        ({"namespace": "platform"}, ["volcano"], {"volcano": ("platform/volcano",)}, True),
        ({"namespace": "a-tenant"}, ["volcano"], {}, False),
        ({"namespace": "volcano-system", "priority": CRITICAL}, ["volcano"], {"volcano": ()}, False),
        ({"namespace": "volcano-system"}, ["moorage", "koord-scheduler"], {}, False),
    ],
)
def test_volcanos_pod_counts_where_no_tenant_could_have_put_it(options, names, leases, is_in_use):
    running = fact_of(pod("scheduler", labels={"app": "volcano-scheduler"}, nodeName="n", **options)).pod
    assert ("the scheduler name volcano is in use" in name_of_running([running], names, leases)) == is_in_use
