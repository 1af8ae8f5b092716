"""The files of `moorage simulate`: tables as spreadsheets save them, bad ones, and what it writes."""

import gzip
from xml.etree import ElementTree

import pytest

from moorage._simulation.traces import tables
from tests.support.exports import moorage
from tests.support.traces import JOBS, Simulated, simulate, table

CLEAN = "name,tenant,submit_s,duration_s,gpus\nfirst,Équipe,0,90.5,8\nsecond,b,10,60,4\nthird,b,10,60,8\n"
SAVED = {
    "BOM and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR alone, and no last line end": CLEAN.replace("\n", "\r").strip().encode(),
    "quotes": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()).encode(),
    "blank rows and columns": (",,,,,,\n" + CLEAN.replace("\n", ",,\n") + ",,,,,,\n\n  \n").encode(),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ",").encode(),
    "a named separator": ("sep=;\n" + CLEAN.replace(",", ";")).encode(),
    "UTF-16 with tabs": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "UTF-16, big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "gzip": gzip.compress(CLEAN.encode("utf-8-sig")),
    "other order, case and columns": (
        'GPUs, Duration S ,Notes,Queue,Submit-s,Job\n4.0,60,"two\nlines, ""quoted""", b ,10,second\n'
        "8,6E+01,,b,10,third\n8,90.50,,Équipe,0,first\n"
    ).encode(),
}


def run_on(folder, content):
    (folder / "jobs.csv").write_bytes(content)
    return Simulated(folder, folder / "jobs.csv", "--nodes", 1)


@pytest.mark.parametrize("how", SAVED)
def test_a_table_as_a_spreadsheet_saves_it_gives_the_same_result_as_a_clean_one(tmp_path, how):
    clean, saved = run_on(tmp_path, CLEAN.encode()), run_on(tmp_path, SAVED[how])
    assert clean.column("start_s") == {"first": 0, "second": 90.5, "third": 150.5}
    assert (saved.runs, saved.rows) == (clean.runs, clean.rows)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "it has no rows under a header with the columns submit_s, duration_s, gpus"),
        (b"submit_s,gpus\n1,1", "line 1: the header lacks duration_s; it has 'submit_s, gpus'"),
        (b"submit_s,duration_s,gpus,GPUs\n1,1,1,2", "line 1: two columns stand for 'gpus'"),
        (CLEAN.encode("cp1252"), "line 2: it is not text in UTF-8 or UTF-16; save the file as CSV UTF-8"),
        (b"PK\x03\x04\x14\x00\x06\x00", "line 1: it is not text"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "it cannot be read: Compressed file ended"),
        (f'{CLEAN}"x,b,1,1,1\ny,b,1,1,1\n'.encode(), "line 5: it is not valid CSV, perhaps for a stray quote"),
        (f"{CLEAN}x,b,1,1,200,1".encode(), "line 5: it has 6 cells, and the header has 5"),
        (f'{CLEAN}x,b,1,"1,200",1'.encode(), "line 5: duration_s is '1,200', which can be read in two ways"),
        (b"submit_s;duration_s;gpus\n1.200;1;1", "line 2: submit_s is '1.200', which can be read in two ways"),
        (f"{CLEAN}\nx,b,1,01:30:00,1".encode(), "line 6: duration_s is '01:30:00', which is not a plain number"),
        (f"{CLEAN}x,b,nan,1,1".encode(), "line 5: submit_s is 'nan', which is not a plain number"),
        (f"{CLEAN}x,b,1,-5,1".encode(), "line 5: duration_s is -5; it must be from 0 to"),
        (f"{CLEAN}x,b,1,1,0.5".encode(), "line 5: gpus is 0.5; it must be from 1 to"),
        (f"{CLEAN}x,b,1,1,1.5".encode(), "line 5: gpus is 1.5, which is not a whole number"),
        (f"{CLEAN}x,b,1,1".encode(), "line 5: gpus is empty"),
        (f"{CLEAN}x,b,1,1,999999".encode(), "line 5: a job may have 50,000 pods"),
    ],
)
def test_a_bad_table_is_refused_with_its_line(tmp_path, content, message):
    (path := tmp_path / "jobs.csv").write_bytes(content)
    assert moorage("simulate", path, "--nodes", 1, status=1).startswith(f"moorage: {path}: {message}")


def test_a_small_file_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "LARGEST_BYTES", 2**20)
    (path := tmp_path / "jobs.csv.gz").write_bytes(gzip.compress(b"\n" * 2**21))
    assert "it is larger than 1 MiB" in moorage("simulate", path, "--nodes", 1, status=1)


@pytest.mark.parametrize(
    ("tenants", "message"),
    [
        (["a,8,", "a,8,"], "tenants.csv: line 3: the tenant 'a' is also in"),
        (["a,8,nobody"], "tenants.csv: line 2: the parent 'nobody' has no row of its own"),
        (["a,lots,"], "tenants.csv: line 2: deserved_gpus is 'lots'"),
        (["A,8,"], "jobs.csv: line 2: the tenant 'a' has no queue; there are 'A'"),
        (["a,,", "b,8,a"], "jobs.csv: line 2: the tenant 'a' is a parent, and only a leaf holds jobs"),
        (["a,0,"], "no queue deserves any GPUs, so say how large the cluster is"),
    ],
)
def test_tenants_that_do_not_match_are_refused(tmp_path, tenants, message):
    queues = table(tmp_path / "tenants.csv", "tenant,deserved_gpus,parent", *tenants)
    assert message in moorage(
        "simulate", table(tmp_path / "jobs.csv", JOBS, "j,a,0,1,1"), "--tenants", queues, status=1
    )


def test_names_stay_text_in_the_report_the_chart_and_the_table_of_jobs(tmp_path):
    names = ["=1+1", "</text><script>", "[red]x\x1b[2J", "root", "default", "@a"]
    jobs, chart = [f"-{at},{name},0,60,1" for at, name in enumerate(names)], tmp_path / "chart.svg"
    result = simulate(tmp_path, jobs, "--chart", chart, tenants=[f"{name},2" for name in names])
    shown = [name.replace("\x1b", r"\x1b") for name in names]
    assert result.column("start_s") == {f"'-{at}": 0 for at in range(len(names))}
    assert [row["queue"] for row in result.rows] == ["'=1+1", *shown[1:-1], "'@a"]
    elements = list(ElementTree.parse(chart).iter())
    assert {each.tag.rpartition("}")[2] for each in elements} == {"svg", "g", "rect", "path", "text"}
    assert set(shown) <= {each.text for each in elements}
    printed = moorage("simulate", tmp_path / "jobs.csv", "--tenants", tmp_path / "tenants.csv")
    assert all(name in printed for name in shown)


def test_an_output_that_would_overwrite_the_trace_or_cannot_be_written_is_refused_first(tmp_path):
    jobs = table(tmp_path / "jobs.csv", JOBS, "j,a,0,1,1")
    assert "would be overwritten" in moorage("simulate", jobs, "--nodes", 1, "--jobs-csv", jobs, status=1)
    assert "its folder does not exist" in moorage("simulate", jobs, "--chart", tmp_path / "no/c.svg", status=1)
    assert jobs.read_text() == f"{JOBS}\nj,a,0,1,1\n"
