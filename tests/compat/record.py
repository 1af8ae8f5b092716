"""Writes the files under v0_1_0/ from the source of release 0.1.0. It never runs today's product code.

    git archive --prefix=moorage-0.1.0/ 93fb4f4 | tar -x -C /tmp
    .venv/bin/python tests/compat/record.py /tmp/moorage-0.1.0

Run it only after changing what is recorded. When a test here fails, mend the product.
"""

import json
import sys
from pathlib import Path


def record(tree):
    import msgspec
    from moorage.scheduling.queue import shape_of

    from moorage.planner.configuration.parsing import parse
    from moorage.scheduling import checkpoint
    from tests.compat import formats, names, stored, workloads
    from tests.support import claims, manifests, storage, world

    def write(file, lines):
        (path := names.RELEASE / file).parent.mkdir(exist_ok=True)
        path.write_text("".join(f"{line}\n" for line in list(lines)))

    assert Path(world.__file__).is_relative_to(tree), world.__file__
    write("names.txt", names.name_lines(tree))
    write("commands.txt", names.command_lines())
    write("formats.txt", formats.format_lines())
    for name in ("planner", "synthetic"):
        write(f"loadtests/{name}.py.txt", (tree / f"loadtests/{name}.py").read_text().splitlines())

    document = parse((names.RELEASE / "configuration.yaml").read_bytes())
    settings = msgspec.to_builtins({"document": document, "planner": document.planner_config()})
    write("configuration.json", [json.dumps(settings, indent=1)])

    for file, lines in zip(("items.jsonl", "facts.txt", "later-facts.txt"), stored.make_checkpoint(), strict=True):
        write(f"checkpoint/{file}", lines)
    progress, *items = stored.saved_items()
    write("checkpoint/sets.txt", checkpoint._sets(stored.restore([progress])))
    # Each of the three pods is woken by its own field, and by nothing else.
    assert stored.woken([progress | {"eased": []}, *items]) == ({"stirred"}, {"awaits"})
    assert stored.woken([progress | {"stirred": False}, *items]) == ({"eased"}, {"awaits"})
    assert stored.woken([progress, *(item | {"awaits": []} for item in items)]) == ({"eased", "stirred"}, set())

    port = manifests.container(cpu=1, ports=[{"containerPort": 80, "hostPort": 8080}])
    disk = {"name": "disk", "gcePersistentDisk": {"pdName": "disk"}}
    pods = [
        (manifests.pod("empty"), ""),
        (manifests.lsr("pinned", 4, manifests.SNN, priority=5, namespace="team"), ""),
        (manifests.pod("selective", 1, nodeSelector={"a": "b"}, tolerations=[{"operator": "Exists"}]), ""),
        (manifests.pod("apart", 1, **workloads.required("podAntiAffinity", "web", workloads.HOST)), ""),
        (manifests.pod("stateful", containers=[port], volumes=[storage.mount("data"), disk]), ""),
        (manifests.pod("member", 1, more={workloads.GPU: 2}, **claims.in_gang("g")), "two devices"),
    ]
    shapes = []
    for manifest, devices in pods:
        manifest["metadata"] |= {"uid": "uid", "resourceVersion": "1"}
        pod = world.fact_of(manifest).pod
        shapes.append({"shape": shape_of(pod, devices.encode()), "devices": devices, "pod": msgspec.to_builtins(pod)})
    write("shapes.jsonl", map(json.dumps, shapes))

    for name in workloads.WORKLOADS:
        write(f"decisions/{name}.txt", workloads.decisions(name))


if __name__ == "__main__":
    release = Path(sys.argv[1]).resolve()
    # `moorage` and `tests` are namespace packages: the release comes first, and only `tests.compat` is today's.
    sys.path[:1] = map(str, [release / "libs", release / "services", release, Path(__file__).parents[2]])
    record(release)
