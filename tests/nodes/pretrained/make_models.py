#!/usr/bin/env python3
"""Writes models/: tiny random models as transformers and PEFT save them, with their results."""

import json
import shutil
from pathlib import Path

import peft
import torch
import transformers as hf
from safetensors.torch import save_file

FOLDER = Path(__file__).with_name("models")
SIZES = {"hidden_size": 8, "intermediate_size": 12, "num_hidden_layers": 1}
SIZES |= {"num_attention_heads": 2, "initializer_range": 0.3}
TEXT = SIZES | {"vocab_size": 12, "max_position_embeddings": 16}
LLAMA = TEXT | {"num_key_value_heads": 1, "head_dim": 16}
ROPE = {"rope_theta": 100.0, "factor": 4.0, "original_max_position_embeddings": 64}
LONG = LLAMA | {"max_position_embeddings": 256}
GPT2 = {"n_embd": 8, "n_layer": 2, "n_head": 2, "n_positions": 16, "vocab_size": 12}
GPT2 |= {"bos_token_id": 0, "eos_token_id": 0}
DISTIL = {"dim": 8, "hidden_dim": 12, "n_layers": 1, "n_heads": 2, "vocab_size": 12}
DISTIL |= {"max_position_embeddings": 16}
VIT = SIZES | {"image_size": 4, "patch_size": 2}
LLAMA3 = ROPE | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN = ROPE | {"rope_type": "yarn", "beta_fast": 4.0}
LINEAR = {"rope_type": "linear", "factor": 2.0, "rope_theta": 100.0}

# The class, its settings, and the layers that get adapters.
MODELS = {
    "llama": (
        "LlamaForCausalLM",
        LONG | {"rope_parameters": LLAMA3},
        ["q_proj", "v_proj", "up_proj"],
    ),
    "llama_classifier": (
        "LlamaForSequenceClassification",
        LLAMA
        | {"rope_parameters": LINEAR, "attention_bias": True, "mlp_bias": True, "pad_token_id": 1},
        None,
    ),
    "qwen2": (
        "Qwen2ForCausalLM",
        LONG | {"rope_parameters": YARN, "tie_word_embeddings": True},
        None,
    ),
    "mistral_tagger": ("MistralForTokenClassification", LLAMA | {"sliding_window": 8}, None),
    "gpt2": ("GPT2LMHeadModel", GPT2, ["c_attn", "c_proj"]),
    "bert": ("BertModel", TEXT, None),
    "bert_masked": ("BertForMaskedLM", TEXT, None),
    "bert_classifier": (
        "BertForSequenceClassification",
        TEXT | {"num_labels": 3},
        ["key", "value"],
    ),
    "bert_span": ("BertForQuestionAnswering", TEXT, None),
    "roberta_masked": ("RobertaForMaskedLM", TEXT, None),
    "roberta_classifier": ("RobertaForSequenceClassification", TEXT, ["query"]),
    "distilbert_masked": ("DistilBertForMaskedLM", DISTIL, None),
    "distilbert_classifier": ("DistilBertForSequenceClassification", DISTIL, None),
    "vit": ("ViTForImageClassification", VIT | {"num_labels": 3}, None),
}


def output_of(model, inputs):
    given = model(inputs["input"], **{key: inputs[key] for key in inputs if key != "input"})
    if "start_logits" in given:
        return torch.stack([given.start_logits, given.end_logits], -1)
    return given.logits if "logits" in given else given.last_hidden_state


def shaken(model):
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter += 0.2 * torch.randn_like(parameter)
    return model.eval()


def write(name, architecture, settings, targets):
    torch.manual_seed(0)
    kind = getattr(hf, architecture)
    model = shaken(kind(kind.config_class(**settings)))
    model.save_pretrained(FOLDER / name, max_shard_size="2KB" if name == "qwen2" else "1GB")
    (FOLDER / name / "generation_config.json").unlink(missing_ok=True)
    ids = torch.tensor([[3, 0, 7, 11, 4, 9, 5], [6, 10, 4, 8, 1, 1, 1]])
    inputs = {"input": ids, "attention_mask": (ids != 1).long()}
    if name.startswith("bert"):
        inputs["token_type_ids"] = (torch.arange(7) > 2).long().repeat(2, 1)
    if name == "vit":
        inputs = {"input": torch.randn(2, 3, 4, 4)}
    results = inputs | {"output": output_of(model, inputs)}
    if model.can_generate():
        results["generated"] = model.generate(ids[:1, :3], max_new_tokens=9, eos_token_id=None)[
            0, 3:
        ]
    if targets:
        task = "SEQ_CLS" if name.endswith("classifier") else "CAUSAL_LM"
        options = peft.LoraConfig(
            task_type=task, r=2, lora_alpha=3, target_modules=targets, use_rslora=name == "gpt2"
        )
        adapted = shaken(peft.get_peft_model(kind.from_pretrained(FOLDER / name), options))
        adapted.peft_config["default"].base_model_name_or_path = name
        adapted.save_pretrained(FOLDER / name / "adapter", save_embedding_layers=False)
        (FOLDER / name / "adapter/README.md").unlink()
        results["adapted"] = output_of(adapted, inputs)
    results["output"].square().mean().backward()
    torch.optim.SGD(model.parameters(), lr=0.05).step()
    results["stepped"] = output_of(model, inputs)
    save_file(
        {key: value.detach().contiguous() for key, value in results.items()},
        FOLDER / name / "results.safetensors",
    )


shutil.rmtree(FOLDER, ignore_errors=True)
for name, (architecture, settings, targets) in MODELS.items():
    write(name, architecture, settings, targets)
for path in FOLDER.rglob("*.json"):
    path.write_text(json.dumps(json.loads(path.read_text())) + "\n")
