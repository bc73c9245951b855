"""transformers' models, and peft's adapters on them."""

from typing import Any

import torch
import transformers as hf

from apex_gpu.bench.programs.interface import Settings, Workload
from apex_gpu.bench.programs.torch_script import Script

# Below every vocabulary's size, and above the special tokens at its start.
FIRST_WORD, LAST_WORD = 5, 30000


def built(script: Script, kind: Any, config: Any) -> Any:
    with script.device:
        return script.checked(kind(config))


def words(*shape: int) -> Any:
    return torch.randint(FIRST_WORD, LAST_WORD, shape)


def padded(batch: int, length: int) -> tuple[Any, Any]:
    """Tokens, and a mask that leaves each row between half and all of them."""
    lengths = torch.randint(length // 2, length, (batch, 1))
    return words(batch, length), (torch.arange(length) < lengths).long()


def training(script: Script, model: Any, inputs: Any, names: str, autocast: bool) -> Workload:
    """`names` are the model's keywords for the inputs."""
    model.train()

    def compute_loss(*batch: Any) -> Any:
        with torch.autocast(script.device.type, torch.bfloat16, enabled=autocast):
            return model(**dict(zip(names.split(), batch, strict=True))).loss

    trained = [weight for weight in model.parameters() if weight.requires_grad]
    return script.training(script.adamw(trained), compute_loss, inputs)


def classifying(script: Script, model: Any, batch: int, length: int) -> Workload:
    model.eval()
    return script.inference(
        lambda tokens, mask: model(input_ids=tokens, attention_mask=mask).logits,
        lambda: padded(batch, length),
    )


def gpt2_training(settings: Settings) -> Workload:
    script = Script(settings)
    model = built(script, hf.GPT2LMHeadModel, hf.GPT2Config(n_layer=settings.size(12, 1)))
    shape = settings.size((4, 128), (1, 8))
    return training(script, model, lambda: (words(*shape),) * 2, "input_ids labels", autocast=True)


def roberta_training(settings: Settings) -> Workload:
    script = Script(settings)
    config = hf.RobertaConfig(num_hidden_layers=settings.size(12, 1), max_position_embeddings=514)
    model = built(script, hf.RobertaForSequenceClassification, config).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-5)
    scaler = torch.amp.GradScaler(script.device.type)
    batch, length = settings.size((16, 64), (2, 8))

    def step(tokens: Any, mask: Any, labels: Any) -> Any:
        optimizer.zero_grad()
        with torch.autocast(script.device.type, torch.float16):
            loss = model(input_ids=tokens, attention_mask=mask, labels=labels).loss
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        return loss.detach()

    return script.workload(step, lambda: (*padded(batch, length), torch.randint(2, (batch,))))


def translation(script: Script, model: Any, autocast: bool) -> Workload:
    batch, length = script.settings.size((8, 64), (2, 8))

    def inputs() -> tuple[Any, ...]:
        return *padded(batch, length), words(batch, length // 2)

    return training(script, model, inputs, "input_ids attention_mask labels", autocast)


def t5_training(settings: Settings) -> Workload:
    script = Script(settings)
    config = hf.T5Config(num_layers=settings.size(6, 1), decoder_start_token_id=0)
    return translation(script, built(script, hf.T5ForConditionalGeneration, config), autocast=False)


def whisper_training(settings: Settings) -> Workload:
    script = Script(settings)
    layers, frames = settings.size((4, 3000), (1, 20))
    config = hf.WhisperConfig(
        encoder_layers=layers, decoder_layers=layers, max_source_positions=frames // 2
    )
    model = built(script, hf.WhisperForConditionalGeneration, config)

    def inputs() -> tuple[Any, ...]:
        return torch.randn(2, config.num_mel_bins, frames), words(2, 32)

    return training(script, model, inputs, "input_features labels", autocast=True)


def distilbert_inference(settings: Settings) -> Workload:
    script = Script(settings)
    config = hf.DistilBertConfig(n_layers=settings.size(6, 1))
    return classifying(script, built(script, hf.DistilBertForSequenceClassification, config), 1, 64)


def deberta_inference(settings: Settings) -> Workload:
    script = Script(settings)
    config = hf.DebertaV2Config(
        hidden_size=768,
        intermediate_size=3072,
        num_attention_heads=12,
        num_hidden_layers=settings.size(6, 1),
        relative_attention=True,
        position_buckets=256,
        pos_att_type=["p2c", "c2p"],
        share_att_key=True,
        position_biased_input=False,
    )
    return classifying(script, built(script, hf.DebertaV2ForSequenceClassification, config), 1, 128)


def modernbert_inference(settings: Settings) -> Workload:
    script = Script(settings)
    config = hf.ModernBertConfig(num_hidden_layers=settings.size(22, 2))
    model = built(script, hf.ModernBertForSequenceClassification, config)
    return classifying(script, model.to(torch.bfloat16), 4, settings.size(128, 8))


def clip_inference(settings: Settings) -> Workload:
    script = Script(settings)
    layers = {"num_hidden_layers": settings.size(12, 1)}
    config = hf.CLIPConfig(text_config=layers, vision_config=layers)
    model = built(script, hf.CLIPModel, config).half().eval()

    def inputs() -> tuple[Any, ...]:
        texts = words(8, 16)
        texts[:, -1] = config.text_config.eos_token_id
        return texts, torch.randn(1, 3, 224, 224).half()

    return script.inference(
        lambda texts, image: model(input_ids=texts, pixel_values=image).logits_per_image, inputs
    )


def opt_sampling(settings: Settings) -> Workload:
    script = Script(settings)
    config = hf.OPTConfig(num_hidden_layers=settings.size(12, 1))
    model = built(script, hf.OPTForCausalLM, config).half().eval()

    def step(prompt: Any) -> Any:
        generated = model.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            min_new_tokens=8,
            max_new_tokens=8,
            do_sample=True,
            output_logits=True,
            return_dict_in_generate=True,
        )
        return torch.cat([generated.sequences, *generated.logits], dim=1)

    return script.inference(step, lambda: (words(1, 16),))


def pythia_lora(settings: Settings) -> Workload:
    import peft

    script = Script(settings)
    config = hf.GPTNeoXConfig(
        hidden_size=768,
        intermediate_size=3072,
        num_attention_heads=12,
        num_hidden_layers=settings.size(12, 1),
    )
    adapters = peft.LoraConfig(task_type="CAUSAL_LM", r=8, lora_alpha=16, lora_dropout=0.05)
    model = peft.get_peft_model(built(script, hf.GPTNeoXForCausalLM, config), adapters).train()
    optimizer = script.adamw(weight for weight in model.parameters() if weight.requires_grad)
    shape = settings.size((2, 128), (1, 8))

    def step(*micro_batches: Any) -> Any:
        losses = []
        for tokens in micro_batches:
            with script.autocast():
                loss = model(input_ids=tokens, labels=tokens).loss / len(micro_batches)
            loss.backward()
            losses.append(loss.detach())
        optimizer.step()
        optimizer.zero_grad()
        return torch.stack(losses)

    return script.workload(step, lambda: (words(*shape), words(*shape)))


def bart_ia3(settings: Settings) -> Workload:
    import peft

    script = Script(settings)
    half = {"layers": settings.size(6, 1), "attention_heads": 12, "ffn_dim": 3072}
    halves = {f"{side}_{name}": half[name] for side in ("encoder", "decoder") for name in half}
    model = built(script, hf.BartForConditionalGeneration, hf.BartConfig(d_model=768, **halves))
    adapted = peft.get_peft_model(model, peft.IA3Config(task_type="SEQ_2_SEQ_LM"))
    return translation(script, adapted, autocast=True)
