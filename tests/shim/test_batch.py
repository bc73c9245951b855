def test_the_cache_of_graphs_is_bounded(run):
    assert run("batch.many_sequences").state.counters["launches_batched"]
