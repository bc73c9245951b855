import pytest

from apex_gpu.bench.control_plane import measure_live, measure_reader, measure_report


@pytest.mark.slow
def test_the_benchmarks_do_the_work_that_they_time(folder, tmp_path):
    assert len(list(measure_reader(80_000))) == 2
    assert all("of a core" in line for line in measure_live(tmp_path, 0.2))
    (line,) = measure_report(tmp_path, 80_000)
    assert "80,000 launches" in line and "80 of 80 steps found" in line
    assert list(folder.iterdir()) == []
