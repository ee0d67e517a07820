"""Add the penalty to the Hugging Face Trainer, with gradient accumulation and evaluation."""

from tempfile import TemporaryDirectory
from typing import Any

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

from tsallis_attention import TsallisPenalty

torch.manual_seed(0)
config = GPT2Config(vocab_size=32, n_embd=32, n_layer=2, n_head=4, bos_token_id=0, eos_token_id=0)
model = GPT2LMHeadModel(config)
penalty = TsallisPenalty(q=1.5, target=0.8, weight=50).attach(model)


class PenalisedTrainer(Trainer):
    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        loss, outputs = super().compute_loss(model, inputs, True, num_items_in_batch)
        if model.training:
            # Where the model's loss is already its share of the accumulated step, the Trainer
            # does not divide it again, so the penalty has to be made a share too.
            is_share = self.model_accepts_loss_kwargs and num_items_in_batch is not None
            loss = loss + penalty() / (self.current_gradient_accumulation_steps if is_share else 1)
        return (loss, outputs) if return_outputs else loss


counting = [(start + torch.arange(16)) % 32 for start in range(32)]  # stand-ins for your text
data = [{"input_ids": words, "labels": words} for words in counting]

with TemporaryDirectory() as folder:
    arguments = TrainingArguments(
        folder,
        max_steps=40,
        learning_rate=1e-2,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=2,
        eval_strategy="steps",
        eval_steps=20,
        report_to="none",
    )
    trainer = PenalisedTrainer(model, arguments, train_dataset=data, eval_dataset=data)
    trainer.train()
print(penalty.report())
