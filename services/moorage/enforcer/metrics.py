"""The enforcer's metrics. Traffic is as of the last check."""

from collections.abc import Callable, Iterator

from opentelemetry.metrics import CallbackOptions, Meter, Observation

from moorage.enforcer.tc.routing import Counts
from moorage.enforcer.tc.traffic import Traffic
from moorage.model.desired import Enforcement

Callback = Callable[[CallbackOptions], Iterator[Observation]]


def describe(meter: Meter, traffic: Traffic, state: Callable[[], Enforcement | None]) -> None:
    def per_class(pick: Callable[[Counts], int]) -> list[Callback]:
        def observe(_: CallbackOptions) -> Iterator[Observation]:
            for (interface, direction, level), counts in traffic.by_class.items():
                yield Observation(
                    pick(counts), {"interface": interface, "direction": str(direction), "class": level.name}
                )

        return [observe]

    def states(_: CallbackOptions) -> Iterator[Observation]:
        return (Observation(int(each is state()), {"state": str(each)}) for each in Enforcement)

    meter.create_observable_counter(
        "moorage.network.sent", per_class(lambda c: c.sent_bytes), "By", "What a class let through"
    )
    meter.create_observable_counter(
        "moorage.network.drops", per_class(lambda c: c.drops), "", "Packets that a class dropped"
    )
    meter.create_observable_gauge(
        "moorage.network.backlog", per_class(lambda c: c.backlog_bytes), "By", "What waits in a class"
    )
    meter.create_observable_gauge("moorage.network.state", [states], "", "1 for the state that the node is in")
