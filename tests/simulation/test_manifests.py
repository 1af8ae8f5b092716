"""Files as people have them give one result, and bad ones are refused with their file and line."""

import codecs
import json
import re

import pytest
import yaml

from moorage._simulation.manifests import LARGEST_BYTES, MOST_VALUES
from moorage.kube.documents import read_documents
from moorage.planner.configuration.parsing import parse
from tests.support.claims import ONE_GPU_PER_ZONE, device_class
from tests.support.planning import machine, moorage, saved

POD = """\
apiVersion: v1
kind: Pod
metadata:
  name: p
spec:
  schedulerName: moorage
  containers:
    - name: main
      resources:
        limits: {cpu: 500m, memory: 1G}
"""
SAVINGS = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "PowerShell": lambda text: codecs.BOM_UTF16_LE + text.replace("\n", "\r\n").encode("utf-16-le"),
    "UTF-16 without a BOM": lambda text: text.encode("utf-16-be"),
    "Notepad's ANSI": lambda text: f"# Größe\n{text}".encode("cp1252"),
    "empty documents": lambda text: f"---\n# Source: chart\n---\n{text}\n---\n\n...\n".encode(),
    "joined with its BOM": lambda text: f"---\n\ufeff{text}".encode(),
    "spaces at the ends": lambda text: text.replace("\n", "  \n").rstrip().encode(),
    "JSON with tabs": lambda text: "\n".join(json.dumps(d, indent="\t") for d in yaml.safe_load_all(text)).encode(),
}


@pytest.fixture
def plan(tmp_path):
    cluster = saved(tmp_path / "cluster.yaml", [*machine("n", ONE_GPU_PER_ZONE), device_class()])

    def run(content, *flags):
        (path := tmp_path / "new.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return moorage("plan", "--json", "--cluster", cluster, *(flags or ["-f", path]), stdin=path.read_bytes())

    return run


@pytest.mark.parametrize("way", SAVINGS)
def test_any_ordinary_way_of_saving_gives_the_result_of_a_clean_file(way, plan, pytestconfig):
    manifest = (pytestconfig.rootpath / "examples/8-gang.yaml").read_text()
    clean = plan(manifest)
    assert clean.nodes == {"worker-1": "n", "worker-2": "n"}
    assert plan(SAVINGS[way](manifest)) == clean
    config = (pytestconfig.rootpath / "examples/config/moorage.yaml").read_text()
    assert parse(SAVINGS[way](config)) == parse(config.encode()) != parse(b"")


def test_any_ordinary_way_of_writing_gives_one_result(plan, tmp_path):
    clean, body = plan(POD), yaml.safe_load(POD)
    assert clean.pods["p"]["requests"] == {"cpu": 500, "memory": 10**9}
    bare = {key: body[key] for key in ("metadata", "spec")}
    spellings = [
        json.dumps({"apiVersion": "v1", "kind": "List", "items": [body]}),
        json.dumps({"apiVersion": "v1", "kind": "PodList", "items": [bare]}),
        json.dumps([body]),
        POD.replace("500m", "0.5").replace("1G", "1e9"),
        POD.replace("500m", ".5").replace("1G", "1000000000") + "  priority: 0.0\n",
        POD.replace("limits: {", "limits: &same {") + "        requests: {<<: *same, cpu: 0.5}\n",
        POD.replace("  name: p", "  name: p\n  labels:\n  creationTimestamp: 2024-01-01T00:00:00Z") + "  volumes:\n",
        f"{POD}---\n{POD}",
    ]
    assert [plan(text) for text in spellings] == [clean] * len(spellings)
    assert plan(POD, "-f", "-") == clean
    (folder := tmp_path / "folder" / "inner").mkdir(parents=True)
    for name, text in {"p.YML": POD, "._p.yaml": "\x00\x05", "README.md": "{"}.items():
        (folder / name).write_text(text)
    assert plan("", "-f", folder) == plan("", "-R", "-f", folder.parent) == clean
    assert "-R looks further" in plan("", "-f", folder.parent).output


def test_values_are_read_as_kubectl_reads_them():
    [document] = read_documents(b"{a: 0644, b: yes, c: '1', d: 2024-02-31, e: 1:30, f: !!str 5, on: ~, 1: 1e3, g: 08}")
    expected = {"a": 420, "b": True, "c": "1", "d": "2024-02-31", "e": "1:30", "f": "5", "on": None, "1": 1000, "g": 8}
    assert document.value == expected


def test_a_stray_byte_spoils_no_other_character():
    [document] = read_documents("city: Zürich\n# ".encode() + b"\xff")
    assert document.value == {"city": "Zürich"}


def test_an_anchor_may_be_used_again_and_an_alias_means_the_latest():
    assert read_documents(b"[&x 1, *x, &x 2, *x, ! 3]")[0].value == [1, 1, 2, 2, "3"]


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30))
STACK = "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200))
MISTAKES = {
    "line 4 is not valid YAML: it is indented with a tab": POD.replace("  name: p", "\tname: p"),
    "line 10 is not valid YAML: did not find expected ',' or '}'": POD[:-2],
    "line 3 is not valid JSON": '{"kind": "a"}\n{"kind": "b"}\n{"kind": ',
    "line 14 gives 'metadata' a second value; is a --- missing": POD + "\n" + POD.replace("name: p", "name: q"),
    "line 4 has a key that is not text; is it a template": POD.replace("name: p", "name: {{ .Name }}"),
    "line 1 has the tag '!Ref'": "a: !Ref b",
    "takes what aliases stand for past 4 MiB": BOMB,
    "line 1 starts a document that is nested more than 100 levels": STACK,
    "line 1 is nested more than 100 levels": "[" * 1_000_000,
    "line 12: this is not a Kubernetes object: it has no kind": f"{POD}---\nreplicas: 3",
    "line 12: Pod p: it is given differently in": f"{POD}---\n{POD.replace('1G', '2G')}",
    "line 1: Pod p: memory is '1GB', which is not a quantity": POD.replace("1G", "1GB"),
    "Pod p: it has the unknown field 'resource'; did you mean resources?": POD.replace("resources", "resource"),
    "Pod p: it has the unknown field 'cpu'": POD.replace("limits: {cpu: 500m, memory: 1G}", "cpu: 1"),
    "requests 1 cpu, which is above its limit of 500m": f"{POD}        requests: {{cpu: 1}}",
    "Expected `str`, got `bool` - at `$.spec.nodeSelector": f"{POD}  nodeSelector: {{gpu: true}}",
    "it names the PriorityClass 'high', which is not known": f"{POD}  priorityClassName: high",
    "Pod p: a field is missing or has the wrong form": f"{POD}  volumes: [{{persistentVolumeClaim: {{a: b}}}}]",
    "line 4: Deployment d: Expected `int` <= 50000": "apiVersion: v1\nkind: List\nitems:\n"
    "- {apiVersion: apps/v1, kind: Deployment, metadata: {name: d}, spec: {replicas: 999999, template: {spec: {}}}}",
    "line 1 is not valid YAML: it is a Markdown fence": f"```yaml\n{POD}```",
    "line 1 is not valid YAML: it has a no-break space": POD.replace(": ", ":\xa0", 1),
    "line 1: 'pod' is not a kind": POD.replace("Pod", "pod"),
    "no such kind in v1; did you mean Deployment of the API group apps?": POD.replace("Pod", "Deployment"),
    "Pod p: it has no containers": POD.partition("  containers")[0],
    r"Pod \x1b[2J: a name or namespace may have only": 'apiVersion: v1\nkind: Pod\nmetadata: {name: "\\e[2J"}',
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistake_is_refused_in_one_line_with_its_file_and_line(words, plan):
    status, output = plan(MISTAKES[words])
    assert (status, words in output) == (1, True), output
    assert re.fullmatch(r"moorage: \S+new\.yaml: line \d+.*\n", output)


def test_a_file_of_too_many_values_is_refused_unparsed(plan, tmp_path):
    (large := tmp_path / "large.json").write_text("[" + "{}," * (MOST_VALUES // 2))
    status, output = plan("", "-f", large)
    assert (status, "more than 4,000,000 values" in output) == (1, True)


def test_a_file_past_the_size_limit_is_refused_unparsed(plan, tmp_path):
    with (large := tmp_path / "large.yaml").open("wb") as file:
        file.truncate(LARGEST_BYTES + 1)
    assert plan("", "-f", large) == (1, f"moorage: {large}: it is larger than 128 MiB\n")
