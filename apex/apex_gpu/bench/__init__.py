"""The benchmarks behind `apex bench`."""
