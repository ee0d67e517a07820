"""Add the penalty to the Hugging Face Trainer, with gradient accumulation and evaluation."""

from tempfile import TemporaryDirectory

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

from tsallis_attention import TsallisPenalty
from tsallis_attention.huggingface import TsallisCallback

torch.manual_seed(0)
config = GPT2Config(vocab_size=32, n_embd=32, n_layer=2, n_head=4, bos_token_id=0, eos_token_id=0)
model = GPT2LMHeadModel(config)
penalty = TsallisPenalty(q=1.5, target=0.8, weight=50)
callback = TsallisCallback(penalty)

counting = [(start + torch.arange(16)) % 32 for start in range(32)]  # stand-ins for your text
data = [{"input_ids": words, "labels": words} for words in counting]

with TemporaryDirectory() as folder:
    arguments = TrainingArguments(
        folder,
        max_steps=40,
        learning_rate=1e-2,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=2,
        logging_steps=20,
        eval_strategy="steps",
        eval_steps=20,
        report_to="none",
    )
    trainer = Trainer(model, arguments, train_dataset=data, eval_dataset=data, callbacks=[callback])
    trainer.train()
print(penalty.report())
