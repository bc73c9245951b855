"""Fine-tuning BERT with transformers' Trainer, on sentences that each batch pads to its longest."""

import random
from tempfile import TemporaryDirectory
from typing import Any

import tokenizers
import torch
import transformers as hf

from apex_gpu.bench.programs.interface import Settings, Workload
from apex_gpu.bench.programs.torch_script import Script

WORDS = ["[PAD]", "[UNK]", *(f"w{number}" for number in range(30000))]


def word_tokenizer() -> Any:
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="[UNK]"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return hf.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="[PAD]", unk_token="[UNK]")


def examples(tokenizer: Any, count: int, chance: random.Random) -> list[dict[str, Any]]:
    """Sentences of about 53 words. The label says which half of the vocabulary they are from."""
    halves, rows = (WORDS[2::2], WORDS[3::2]), []
    for _ in range(count):
        label, length = chance.randrange(2), max(8, round(chance.gauss(53, 15)))
        text = " ".join(chance.choices(halves[label], k=length))
        rows.append({**tokenizer(text, truncation=True, max_length=128), "label": label})
    return rows


def accuracy(evaluation: Any) -> dict[str, float]:
    return {"accuracy": (evaluation.predictions.argmax(-1) == evaluation.label_ids).mean()}


def fine_tune(settings: Settings) -> Workload:
    script = Script(settings)
    count = max(32, round(settings.size(10_000, 64) * settings.scale))
    tiny = {"hidden_size": 24, "intermediate_size": 48, "num_hidden_layers": 1}

    def job() -> Any:
        tokenizer, chance = word_tokenizer(), random.Random(0)
        model = hf.BertForSequenceClassification(hf.BertConfig(**settings.size({}, tiny)))
        with TemporaryDirectory() as folder:
            arguments = hf.TrainingArguments(
                folder,
                num_train_epochs=3,
                learning_rate=2e-5,
                per_device_train_batch_size=16,
                per_device_eval_batch_size=16,
                bf16=script.on_gpu,
                use_cpu=not script.on_gpu,
                logging_steps=50,
                eval_strategy="epoch",
                save_strategy="epoch",
                save_total_limit=1,
                report_to="none",
            )
            trainer = hf.Trainer(
                script.checked(model),
                arguments,
                data_collator=hf.DataCollatorWithPadding(tokenizer),
                train_dataset=examples(tokenizer, count, chance),
                eval_dataset=examples(tokenizer, count // 10, chance),
                processing_class=tokenizer,
                compute_metrics=accuracy,
            )
            trainer.train()
        figures = ("loss", "eval_loss", "eval_accuracy")
        log = trainer.state.log_history
        return torch.tensor([entry[name] for entry in log for name in figures if name in entry])

    return script.workload(job)
