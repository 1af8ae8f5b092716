"""The output of `moorage replay`: a past cluster, a verification, a comparison, and one node's rules."""

from collections.abc import Iterable, Iterator

from moorage.cli._render import drawing
from moorage.cli._render.terminal import console
from moorage.cli._render.wording import counted, describe, holdings, say
from moorage.events.base import PLANNER
from moorage.events.facts import NodeSeen, PodSeen, Seen, TopologySeen
from moorage.events.records import encode_event
from moorage.events.view import LiveFacts
from moorage.history._verification import Alternative, Verification
from moorage.history.alternatives import Choice
from moorage.model.network import TC, describe_rate
from moorage.model.values import shorten
from moorage.registrar._in_force import InForce, PodRules

_FIELDS_SHOWN = 10


def show_cluster(seen: Iterable[Seen], problem: str) -> None:
    facts = LiveFacts()
    for fact in seen:
        facts.apply(fact)
    pods = [fact.pod for fact in facts if isinstance(fact, PodSeen) and not fact.pod.finished]
    nodes, bound = sum(isinstance(fact, NodeSeen) for fact in facts), sum(bool(pod.node) for pod in pods)
    say(f"{counted(nodes, 'node')}, {counted(bound, 'bound pod')}, {len(pods) - bound:,} Pending")
    if problem:
        say(f"This is not the whole cluster: {problem}.")
    drawn = {fact.topology.node for fact in facts if isinstance(fact, TopologySeen)}
    others: dict[str, list[str]] = {fact.node.name: [] for fact in facts if isinstance(fact, NodeSeen)}
    for pod in (pod for pod in pods if pod.node):
        others.setdefault(pod.node, []).append(f"  {pod.ref}")
    for node in sorted(others.keys() - drawn):
        say("", f"{node}, whose zones are not known", *sorted(others[node]))
    console.print("", *[drawing.KEY, ""] * bool(drawn), *drawing.draw_cluster(facts), sep="\n")


def verification_lines(result: Verification) -> Iterator[str]:
    done = f"{counted(result.decisions, 'decision')} in {counted(result.steps, 'step')}"
    if first := result.difference:
        where = f"message {first.sequence} ({first.time}), in step {first.step.number} of epoch {first.step.epoch}"
        where += f" of {first.planner}" * (first.planner != PLANNER)
        yield f"The first difference is at {where}, after {done} that agree."
        yield f"  recorded  {describe(first.recorded)}"
        yield f"  derived   {describe(first.derived)}"
        for each in first.fields[:_FIELDS_SHOWN]:
            yield f"  {each.path}: recorded {_value(each.recorded)}, derived {_value(each.derived)}"
    elif result.verified:
        yield f"Verified {done} of {counted(result.epochs, 'epoch')}: no difference."
    yield from (f"Not verified: {problem}." for problem in result.problems)
    if result.passed_over:
        yield f"Left out {counted(result.passed_over, 'step')} whose inputs are no longer in the log."
    if others := ", ".join(each for each in result.recorded_by if each != result.version):
        advice = "" if result.verified else " Verifying needs the version that made the recording."
        yield f"The log was recorded by Moorage {others}, and this is {result.version}.{advice}"


def comparison_lines(result: Alternative) -> Iterator[str]:
    for each in result.settings:
        yield f"{each.path}: {_value(each.derived)} in place of {_value(each.recorded)}"
    if not result.settings:
        yield "The file has the settings that the log was recorded with."
    for change in result.changes:
        yield ""
        yield f"{change.pod}, on the state at message {change.seen}"
        yield f"  recorded   {_choice(change.recorded)}"
        yield f"  otherwise  {_choice(change.otherwise)}"
    yield ""
    yield f"{len(result.changes):,} of {counted(result.compared, 'decision')} would have been different."


def node_lines(node: InForce) -> Iterator[str]:
    desired = node.desired
    yield f"{desired.node} should have had in force:"
    for each in node.shaped:
        rates = f"{describe_rate(each.rate)} of {describe_rate(each.total)}"
        yield f"  {each.direction} of {each.uplink or 'its uplink'}: {rates}"
        for band in each.classes:
            rates = f"{describe_rate(band.guarantee)} guaranteed, up to {describe_rate(band.ceiling)}"
            yield f"    {band.name}: {rates}"
    if not node.shaped:
        why = "the NIC's speed, which no enforcer has reported" if desired.qos.policy == TC else desired.qos.policy
        yield f"  shaping by {why}" if desired.shapes() else "  no shaping"
    yield from (f"  {each.pod}: {_rules(each)}" for each in node.pods)
    yield from (f"  {problem}" for problem in node.problems)
    if not (node.network_report or node.pinning_report):
        yield "The log holds no report from an enforcer there."
    if network := node.network_report:
        state = f"{network.state} for {counted(network.pods, 'pod')}"
        yield "; ".join([f"Its enforcer's last report on the network: {state}", *network.problems])
    if pinning := node.pinning_report:
        state = f"{pinning.state} for {counted(len(pinning.pinned), 'pinned pod')}"
        yield "; ".join([f"Its enforcer's last report on pinning: {state}", *pinning.problems])


def _value(value: object) -> str:
    return "nothing" if value is None else shorten(encode_event(value).decode(), 200)


def _choice(choice: Choice) -> str:
    parts = (
        choice.pending and f"Pending ({choice.pending})",
        choice.node,
        holdings(choice.allocation, choice.devices),
        ", ".join(choice.evicts) and f"evicts {', '.join(choice.evicts)}",
    )
    return ", ".join(filter(None, parts))


def _rules(rules: PodRules) -> str:
    parts = [
        f"{'pinned to' if rules.pinned else 'shares'} the CPUs {rules.cpus}" if rules.cpus else "",
        rules.memory_zones and f"memory from zone {rules.memory_zones}",
        rules.network_class and f"class {rules.network_class}",
        *(f"{direction} up to {describe_rate(limit)}" for direction, limit in rules.limits.items()),
    ]
    return ", ".join(filter(None, parts)) or "left alone"
