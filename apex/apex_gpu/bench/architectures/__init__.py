"""`graphs` on models from five libraries: the same bits, and the speed-up over `apex run`."""
