from gpu.harness import python_case


def test_a_longer_run_with_forked_workers_keeps_bits_and_memory(runner):
    case = python_case("processes:longer_training")
    expected = runner.start("plain", case).finish()
    # On a busy machine APEX would rightly step aside, and the test would show nothing.
    runner.take_the_machine()
    outcome = runner.start("apex", case, under_apex=True).finish()

    runner.assert_same(expected, outcome, case)
    outcome.assert_deferred()
    plain, apex = (int(each.notes["peak_private_bytes"]) for each in (expected, outcome))
    assert apex - plain <= max(300e6, 0.1 * plain), (plain, apex, outcome.account())


def test_a_lora_fine_tune_keeps_its_bits(runner):
    case = python_case("fine_tune:lora", needs="peft")
    outcome = runner.same_bits_under_lag(case, {"APEX_SUBMIT": "always"})
    outcome.assert_deferred(0.8)
    assert outcome.report["blas_deferred"] > 0, outcome.account()


def test_a_truncated_segment_costs_the_job_nothing(runner):
    outcome = runner.same_bits_under_lag(python_case("processes:truncated_segment"))
    assert outcome.notes["truncated"] == "1"
