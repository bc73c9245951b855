"""Hugging Face models, with random weights."""

import itertools
from typing import Any

import torch
import transformers

from apex_gpu.bench.programs.interface import Settings, Workload
from apex_gpu.bench.programs.torch_script import Script


def llama(script: Script) -> Any:
    """The shape of Llama 3.2 1B, in bf16."""
    width, layers, words = script.settings.size((2048, 16, 128256), (64, 1, 100))
    config = transformers.LlamaConfig(
        hidden_size=width,
        intermediate_size=4 * width,
        num_hidden_layers=layers,
        num_attention_heads=32,
        num_key_value_heads=8,
        vocab_size=words,
        tie_word_embeddings=True,
    )
    with script.device:
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)


def llama_generate(settings: Settings) -> Workload:
    script = Script(settings)
    model = llama(script).eval()
    mask = torch.ones(1, 32, dtype=torch.long, device=script.device)
    # With a static cache, generate() applies torch.compile(mode="reduce-overhead") by itself.
    cache = {"cache_implementation": "static"} if settings.peer == "compile" else {}

    def step(prompt: Any) -> Any:
        generated = model.generate(
            prompt,
            attention_mask=mask,
            min_new_tokens=8,
            max_new_tokens=8,
            do_sample=False,
            pad_token_id=0,
            # Random weights repeat one token, so only the logits would show a difference.
            output_logits=True,
            return_dict_in_generate=True,
            **cache,
        )
        return generated.logits[-1]

    return script.inference(step, lambda: (torch.randint(3, model.config.vocab_size, mask.shape),))


def bert_training(settings: Settings) -> Workload:
    script = Script(settings)
    tiny = {"hidden_size": 24, "intermediate_size": 48, "num_hidden_layers": 1}
    config = transformers.BertConfig(**settings.size({}, tiny))
    with script.device:
        model = transformers.BertForSequenceClassification(config).train()
    forward, length = script.compiled(model), settings.size(128, 8)

    def compute_loss(tokens: Any, labels: Any) -> Any:
        with script.autocast():
            return forward(input_ids=tokens, labels=labels).loss

    return script.training(
        script.adamw(model.parameters()),
        compute_loss,
        lambda: (torch.randint(config.vocab_size, (16, length)), torch.randint(2, (16,))),
    )


def lora_fine_tune(settings: Settings) -> Workload:
    import peft

    script = Script(settings)
    adapters = peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")
    model = peft.get_peft_model(llama(script), adapters).train()
    batch, length = settings.size((4, 512), (2, 8))
    texts = torch.randint(model.config.vocab_size, (4096, length))
    loader = torch.utils.data.DataLoader(
        texts, batch, shuffle=True, num_workers=2, pin_memory=script.on_gpu
    )
    batches = itertools.chain.from_iterable(itertools.repeat(loader))

    def compute_loss() -> Any:
        tokens = next(batches).to(script.device, non_blocking=True)
        with script.autocast():
            return model(input_ids=tokens, labels=tokens, use_cache=False).loss

    trained = [weight for weight in model.parameters() if weight.requires_grad]
    return script.training(script.adamw(trained), compute_loss)
