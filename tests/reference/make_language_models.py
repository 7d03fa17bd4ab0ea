"""Writes ../fixtures/models: a tiny random model of each family with a PEFT adapter, and what transformers gets.

Run it from any folder with torch, transformers and peft: python make_language_models.py
"""

import copy
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import save_file
from torch import Tensor
from torch.nn import Module, functional
from transformers import AutoConfig, AutoModelForCausalLM

MODELS = Path(__file__).parent.parent / "fixtures/models"
STEPS, BATCH, LENGTH, VOCAB, LR = 5, 2, 12, 23, 1e-2

SHAPE = {"hidden_size": 16, "intermediate_size": 12, "num_hidden_layers": 2, "num_attention_heads": 4}
SHAPE |= {"num_key_value_heads": 2, "max_position_embeddings": 64}
ORIGINAL = {"original_max_position_embeddings": 16, "factor": 4.0}
LLAMA3 = {"rope_type": "llama3", "rope_theta": 30.0, "low_freq_factor": 1.0, "high_freq_factor": 2.0, **ORIGINAL}

# Each folder's model_type, its settings and its adapter's.
FAMILIES: dict[str, tuple[str, dict[str, Any], dict[str, Any]]] = {
    "llama": (
        "llama",
        {**SHAPE, "head_dim": 8, "rope_parameters": LLAMA3, "tie_word_embeddings": True, "pad_token_id": 2},
        {"target_modules": "all-linear"},
    ),
    "llama_biased": (
        "llama",
        {**SHAPE, "attention_bias": True, "mlp_bias": True, "rope_parameters": {"rope_type": "linear", "factor": 2.0}},
        {"target_modules": ["q_proj", "lm_head"]},
    ),
    "mistral": (
        "mistral",
        {**SHAPE, "sliding_window": 5, "rope_parameters": {"rope_type": "default", "rope_theta": 500000.0}},
        {"target_modules": ["q_proj", "v_proj"], "r": 16, "lora_alpha": 16, "use_rslora": True},
    ),
    "qwen2": (
        "qwen2",
        {**SHAPE, "use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1, "rms_norm_eps": 1e-2},
        {"target_modules": ["o_proj", "up_proj"], "rank_pattern": {"up_proj": 3}, "alpha_pattern": {"o_proj": 7}},
    ),
    "qwen3": (
        "qwen3",
        {**SHAPE, "head_dim": 8, "rope_parameters": {"rope_type": "yarn", "rope_theta": 20.0, **ORIGINAL}},
        {"target_modules": ["k_proj", "down_proj"], "layers_to_transform": [1]},
    ),
    "gpt2": (
        "gpt2",
        {"n_layer": 2, "n_embd": 8, "n_head": 2, "n_positions": 64, "attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0},
        {"target_modules": ["c_attn", "c_proj", "c_fc"], "fan_in_fan_out": True},
    ),
}


def training_losses(model: Module, rows: Tensor, lr: float) -> Tensor:
    """With the program's AdamW, on a copy. `rows` is [steps, batch, length + 1]."""
    model = copy.deepcopy(model)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    groups = [
        {"params": [parameter for parameter in trained if parameter.dim() >= 2]},
        {"params": [parameter for parameter in trained if parameter.dim() < 2], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, lr, betas=(0.9, 0.95), weight_decay=0.1)
    losses = []
    for batch in rows:
        optimizer.zero_grad()
        loss = functional.cross_entropy(model(batch[:, :-1]).logits.flatten(0, 1), batch[:, 1:].flatten())
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1)
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses)


def results_of(model: Module, rows: Tensor) -> dict[str, Tensor]:
    with torch.no_grad():
        logits = model(rows[0, :, :-1]).logits
    prompt = rows[0, :1, :7]
    text = model.generate(prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=20, do_sample=False)
    return {"logits": logits, "greedy": text[0, 7:].clone(), "losses": training_losses(model, rows, LR)}


def write_family(folder: Path, model_type: str, settings: dict[str, Any], lora: dict[str, Any]) -> None:
    torch.manual_seed(0)
    config = AutoConfig.for_model(model_type, **settings, vocab_size=VOCAB, bos_token_id=None, eos_token_id=None)
    model = AutoModelForCausalLM.from_config(config)
    for name, parameter in model.named_parameters():
        parameter.data.normal_(1 if "norm" in name else 0, 0.3)
    model.bfloat16().save_pretrained(folder)
    (folder / "generation_config.json").unlink()

    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    rows = torch.randint(VOCAB, (STEPS, BATCH, LENGTH + 1))
    expected = {"rows": rows, **results_of(model, rows)}
    adapted = get_peft_model(model, LoraConfig(**{"task_type": "CAUSAL_LM", "r": 2, "lora_alpha": 4, **lora}))
    for parameter in adapted.parameters():
        if parameter.requires_grad:
            parameter.data.normal_(0, 0.1)
    adapted.peft_config["default"].base_model_name_or_path = None
    model.__dict__["name_or_path"] = None
    adapted.save_pretrained(folder / "adapter")
    (folder / "adapter/README.md").unlink()
    expected |= {f"adapted_{name}": value for name, value in results_of(adapted, rows).items()}
    save_file(expected, folder / "expected.safetensors")


if __name__ == "__main__":
    for family, description in FAMILIES.items():
        write_family(MODELS / family, *description)
