"""The architectures. Each one's set is the library that it comes from."""

from apex_gpu.bench.catalog import Program

# The module with its builders, and what that imports.
LIBRARIES = {
    "transformers": ("text", ("torch", "transformers")),
    "peft": ("text", ("torch", "transformers", "peft")),
    "timm": ("images", ("torch", "torchvision", "timm")),
    "torchvision": ("images", ("torch", "torchvision")),
    "pyg": ("geometric", ("torch", "torch_geometric")),
}


def _entry(
    name: str, library: str, function: str, about: str, gigabytes: float, atomics: bool = False
) -> Program:
    module, needs = LIBRARIES[library]
    return Program(
        name,
        library,
        about,
        f".architectures.{module}:{function}",
        needs,
        gigabytes=gigabytes,
        atomics=atomics,
        # Dozens of processes start at once.
        environment={"OMP_NUM_THREADS": "1"},
    )


# fmt: off
ARCHITECTURES = (
    _entry("gpt2", "transformers", "gpt2_training",
           "GPT-2, AdamW, bf16 autocast, 4x128 tokens", 4.5, atomics=True),
    _entry("roberta", "transformers", "roberta_training",
           "RoBERTa-base, AdamW, GradScaler, clipping, 16x64", 4.5, atomics=True),
    _entry("t5", "transformers", "t5_training",
           "T5-small, AdamW, 8x64 tokens", 3, atomics=True),
    _entry("whisper", "transformers", "whisper_training",
           "Whisper-tiny, AdamW, bf16 autocast, batch 2", 3, atomics=True),
    _entry("distilbert", "transformers", "distilbert_inference",
           "DistilBERT inference, 1x64 tokens", 1.5),
    _entry("deberta", "transformers", "deberta_inference",
           "DeBERTa-v3-small inference, 1x128 tokens", 1.5),
    _entry("modernbert", "transformers", "modernbert_inference",
           "ModernBERT-base inference, bf16, 4x128 tokens", 2),
    _entry("clip", "transformers", "clip_inference",
           "CLIP ViT-B/32 inference, fp16, 1 image, 8 texts", 2),
    _entry("opt", "transformers", "opt_sampling",
           "OPT-125M generate(), fp16, 8 sampled tokens", 2),
    _entry("pythia-lora", "peft", "pythia_lora",
           "Pythia-160M LoRA, bf16 autocast, 2 accumulated 2x128", 2.5, atomics=True),
    _entry("bart-ia3", "peft", "bart_ia3",
           "BART-base IA3, bf16 autocast, 8x64 tokens", 2.5, atomics=True),
    _entry("vit", "timm", "vit_training",
           "ViT-Ti/16, AdamW, bf16 autocast, batch 16", 2.5, atomics=True),
    _entry("convnext", "timm", "convnext_training",
           "ConvNeXt-T, AdamW, bf16 autocast, 64x64, batch 32", 2.5),
    _entry("swin", "timm", "swin_inference", "Swin-T inference, batch 1", 1.5),
    _entry("efficientnet", "timm", "efficientnet_inference",
           "EfficientNet-B0 inference, fp16, batch 1", 1),
    _entry("mobilevit", "timm", "mobilevit_inference", "MobileViT-S inference, batch 1", 1),
    _entry("mobilenet", "torchvision", "mobilenet_training",
           "MobileNetV3-Small, SGD, 96x96, batch 32", 1.5),
    _entry("shufflenet", "torchvision", "shufflenet_training",
           "ShuffleNetV2, SGD, bf16 autocast, 64x64, batch 64", 1.5),
    _entry("densenet", "torchvision", "densenet_inference", "DenseNet-121 inference, batch 1", 1),
    _entry("deeplab", "torchvision", "deeplab_inference",
           "DeepLabV3-MobileNet inference, 256x256, batch 1", 1.5),
    _entry("gcn", "pyg", "gcn_training", "GCN, Adam, 2,708 nodes", 2, atomics=True),
    _entry("sage", "pyg", "sage_training", "GraphSAGE, Adam, 2,708 nodes", 2, atomics=True),
    _entry("gat", "pyg", "gat_inference", "GAT inference, 2,708 nodes", 2, atomics=True),
    _entry("gin", "pyg", "gin_training",
           "GIN, AdamW, 32 molecules of changing sizes", 1, atomics=True),
)
# fmt: on
