"""No module imports itself through others. The layers between packages are import-linter's to check."""

from graphlib import CycleError, TopologicalSorter

import grimp


def import_cycle(graph):
    try:
        TopologicalSorter({each: graph.find_modules_directly_imported_by(each) for each in graph.modules}).prepare()
    except CycleError as error:
        return error.args[1][::-1]
    return []


def test_there_is_no_import_cycle_even_within_functions_or_for_type_checking():
    graph = grimp.build_graph("moorage", cache_dir=None)
    assert {"moorage.model.pods", "moorage.cli.main"} <= graph.modules
    assert not import_cycle(graph)

    # `tracing` imports `otlp` within a function, so this shows that such an import counts.
    tracing, otlp = "moorage.runtime.telemetry.tracing", "moorage.runtime.telemetry.otlp"
    graph.add_import(importer=otlp, imported=tracing)
    assert set(import_cycle(graph)) == {tracing, otlp}
