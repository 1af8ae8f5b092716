"""Where the names of release 0.1.0 live now: the services, the commands, and the libraries that do I/O."""

MODULES: dict[str, str] = {
    "moorage.cli.commands.groups": "moorage.cli._flags.groups",
    "moorage.cli.commands.login": "moorage.cli._flags.login",
    "moorage.cli.dashboard": "moorage.cli._hosting.dashboard",
    "moorage.cli.demo": "moorage.cli.commands._handlers.demo",
    "moorage.cli.doctor.cluster": "moorage.cli.commands._handlers.doctor.cluster",
    "moorage.cli.doctor.command": "moorage.cli.commands._handlers.doctor.command",
    "moorage.cli.doctor.findings": "moorage.cli.commands._handlers.doctor.findings",
    "moorage.cli.doctor.node": "moorage.cli.commands._handlers.doctor.node",
    "moorage.cli.drawing": "moorage.cli._render.drawing",
    "moorage.cli.errors": "moorage.model._errors",
    "moorage.cli.explain.command": "moorage.cli.commands._handlers.explain",
    "moorage.cli.explain.report": "moorage.cli._render.explanation",
    "moorage.cli.explain.tables": "moorage.cli._render.tables",
    "moorage.cli.hosting": "moorage.cli._hosting.services",
    "moorage.cli.lab": "moorage.cli._hosting.lab",
    "moorage.cli.nearby": "moorage.cli._hosting.nearby",
    "moorage.cli.network_demo": "moorage.cli.commands._handlers.network_demo",
    "moorage.cli.node": "moorage.cli._hosting.node",
    "moorage.cli.options": "moorage.cli._flags.options",
    "moorage.cli.past.enforcement": "moorage.registrar._in_force",
    "moorage.cli.past.events": "moorage.cli.commands._handlers.events",
    "moorage.cli.past.opening": "moorage.cli.commands._handlers.log_source",
    "moorage.cli.past.replay": "moorage.cli.commands._handlers.replay",
    "moorage.cli.past.verifying": "moorage.history._verification",
    "moorage.cli.past.wording": "moorage.cli._render.wording",
    "moorage.cli.plan.applying": "moorage._simulation.applying",
    "moorage.cli.plan.command": "moorage.cli.commands._handlers.plan",
    "moorage.cli.plan.defaulting": "moorage._simulation.defaulting",
    "moorage.cli.plan.forecast": "moorage._simulation.forecast",
    "moorage.cli.plan.kinds": "moorage._simulation.kinds",
    "moorage.cli.plan.manifests": "moorage._simulation.manifests",
    "moorage.cli.plan.policies": "moorage._simulation.policies",
    "moorage.cli.plan.rehearsal": "moorage._simulation.simulator",
    "moorage.cli.plan.workloads": "moorage._simulation.workloads",
    "moorage.cli.serving": "moorage.cli._hosting.serving",
    "moorage.cli.setup.apis": "moorage.cli.commands._handlers.setup.apis",
    "moorage.cli.setup.certificates": "moorage.cli.commands._handlers.setup.certificates",
    "moorage.cli.setup.removal": "moorage.cli.commands._handlers.setup.removal",
    "moorage.cli.setup.secrets": "moorage.cli.commands._handlers.setup.secrets",
    "moorage.cli.terminal": "moorage.cli._render.terminal",
    "moorage.cli.top": "moorage.cli.commands._handlers.top",
    "moorage.watcher.sources": "moorage.kube._facts.sources",
    "moorage.watcher.supporting": "moorage.kube._facts.supporting",
}
"""Each module that has gone, with the one that has its names unless `NAMES` says otherwise."""

NAMES: dict[str, dict[str, str]] = {
    "moorage.cli.commands.planning": {
        "Filenames": "moorage.cli._flags.plan:Filenames",
        "Recursive": "moorage.cli._flags.plan:Recursive",
        "Namespace": "moorage.cli._flags.plan:Namespace",
        "Dumps": "moorage.cli._flags.plan:Dumps",
        "OtherConfig": "moorage.cli._flags.plan:OtherConfig",
        "PolicyReader": "moorage.cli._flags.plan:PolicyReader",
        "AnyScheduler": "moorage.cli._flags.plan:AnyScheduler",
    },
    "moorage.planner.configuration.checking": {"faults": "moorage._compat.v0_1.checking:faults"},
    "moorage.enforcer.nft.expressions": {"is_in": "moorage._compat.v0_1.expressions:is_in"},
    "moorage.cli.errors": {"CommandError": "MoorageError"},
    "moorage.cli.plan.rehearsal": {"Rehearsal": "Simulator"},
}
"""By the old module, the names that were renamed or that went to another module."""

MEMBERS: dict[str, dict[str, str]] = {
    "moorage.history._search:Search": {"of": "moorage.cli.commands._handlers.events:parse_search"},
    "moorage.history._verification:Alternative": {"lines": "moorage.cli._render.replay:comparison_lines"},
    "moorage.history._verification:Verification": {"lines": "moorage.cli._render.replay:verification_lines"},
    "moorage.registrar._in_force:InForce": {"lines": "moorage.cli._render.replay:node_lines"},
}
"""By today's class, its old methods and attributes."""
