"""The benchmark programs, and the sets that they belong to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from apex_gpu.bench.selection import select

WORKER = "apex_gpu.bench.programs.worker"
LAUNCH_BOUND = "launch-bound"
NEVER_SLOWER = "never-slower"
UNTUNED = "untuned"
START_UP = "start-up"

BOTH_PEERS = ("graph", "compile")
VISION = ("torch", "torchvision")
LANGUAGE = ("torch", "transformers")
JAX_ENVIRONMENT = {
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    # Autotuning picks kernels by timing them, so two plain runs would differ.
    "XLA_FLAGS": "--xla_gpu_autotune_level=0",
}


@dataclass(frozen=True)
class Program:
    name: str
    group: str
    about: str
    builder: str = ""  # MODULE:FUNCTION, relative to programs/; empty: see short_jobs.py
    needs: tuple[str, ...] = ("torch",)
    peers: tuple[str, ...] = ()
    gigabytes: float = 1.5  # of GPU memory for one process, roughly
    copies: int = 1
    one_core: bool = False
    atomics: bool = False  # its bits may repeat only with PyTorch's deterministic algorithms
    environment: Mapping[str, str] = field(default_factory=dict)


# fmt: off
PROGRAMS = (
    Program("transformer-train", LAUNCH_BOUND, "nn.Transformer training, batch 16",
            ".core:transformer_training", peers=BOTH_PEERS, gigabytes=2.5),
    Program("transformer-infer", LAUNCH_BOUND, "nn.Transformer inference, batch 1",
            ".core:transformer_inference", peers=BOTH_PEERS),
    Program("resnet50-infer", LAUNCH_BOUND, "ResNet-50 inference, fp16, batch 1",
            ".vision:resnet50_inference", VISION, BOTH_PEERS),
    Program("resnet18-train", LAUNCH_BOUND, "ResNet-18 training, 32x32, batch 64",
            ".vision:resnet18_training", VISION, BOTH_PEERS),
    Program("llama-generate", LAUNCH_BOUND, "Llama 1B generate(), bf16, 8 tokens",
            ".language:llama_generate", LANGUAGE, ("compile",), gigabytes=4),
    Program("bert-train", LAUNCH_BOUND, "BERT-base training, bf16 autocast, 16x128 tokens",
            ".language:bert_training", LANGUAGE, BOTH_PEERS, gigabytes=4),
    Program("lstm-train", LAUNCH_BOUND, "LSTMCell training, 64 time steps",
            ".core:lstm_training", peers=BOTH_PEERS),
    Program("elementwise", LAUNCH_BOUND, "500 small elementwise kernels",
            ".core:elementwise", peers=BOTH_PEERS),
    Program("gpu-bound", NEVER_SLOWER, "wide MLP training, bf16 autocast, batch 8192",
            ".core:gpu_bound_training", peers=BOTH_PEERS, gigabytes=7),
    Program("jax-eager", NEVER_SLOWER, "MLP training in eager JAX",
            ".jax_mlp:eager", ("jax",), environment=JAX_ENVIRONMENT),
    Program("jax-jit", NEVER_SLOWER, "MLP training under jax.jit",
            ".jax_mlp:jitted", ("jax",), environment=JAX_ENVIRONMENT),
    Program("graph-replay", NEVER_SLOWER, "replays of a 500-kernel CUDA graph",
            ".core:graph_replay"),
    Program("launch-sync", NEVER_SLOWER, "100 launches, each followed by a synchronize",
            ".core:launch_then_synchronize"),
    Program("one-core", NEVER_SLOWER, "LSTMCell training, confined to one core",
            ".core:lstm_training", one_core=True),
    Program("short-c", NEVER_SLOWER, "the GPU phase of a C program with 400 launches", needs=()),
    Program("lora", UNTUNED, "Llama 1B LoRA fine-tune, bf16, DataLoader, 4x512 tokens",
            ".language:lora_fine_tune", (*LANGUAGE, "peft"), gigabytes=12),
    Program("unet", UNTUNED, "two denoising steps of a diffusion U-Net, bf16, batch 2",
            ".diffusion:unet_sampling", peers=BOTH_PEERS, gigabytes=4),
    Program("rl", UNTUNED, "a policy-gradient episode, .item() at each of 32 actions",
            ".reinforcement:policy_gradient"),
    Program("eight-jobs", UNTUNED, "eight LSTMCell jobs sharing the cores and the GPU",
            ".core:lstm_training", copies=8),
    Program(START_UP, START_UP, "from the command's start to the job's first line", needs=()),
)
# fmt: on


def select_programs(names: str, among: Sequence[Program] = ()) -> list[Program]:
    return select(names, among or PROGRAMS, "program or set", lambda each: (each.name, each.group))
