"""Programs whose one step is the whole job: data, training, logs, evaluation and checkpoints."""
