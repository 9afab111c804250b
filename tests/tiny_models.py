"""Tiny random language models in folders, as the hub would hold them."""

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

SPECIAL = [
    "<|im_start|>",
    "<end_of_utterance>",
    "<image>",
    "<fake_token_around_image>",
    "<global-img>",
]
CHAT = (
    "<|im_start|>{% for line in messages[0]['content'] %}{{ line.get('text', '<image>') }}"
    "{% endfor %}<end_of_utterance>\nAssistant:"
)
TEXT = "there is a picture of a red green blue yellow circle square triangle star and. We can see"
SIZES = {
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
LLAMA = {"model_type": "llama", **SIZES, "num_key_value_heads": 2, "initializer_range": 0.2}
FAMILIES = {
    "llama": LLAMA,
    "gpt2": {
        "model_type": "gpt2",
        "n_embd": 16,
        "n_layer": 2,
        "n_head": 2,
        "initializer_range": 0.2,
    },
    "qwen3": LLAMA | {"model_type": "qwen3", "head_dim": 8},
    "gemma2": LLAMA | {"model_type": "gemma2", "head_dim": 8, "attn_logit_softcapping": 0.1},
    "lfm2": LLAMA | {"model_type": "lfm2", "layer_types": ["conv", "full_attention"]},
}


def byte_tokenizer():
    own = Tokenizer(models.BPE())
    own.pre_tokenizer, own.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    own.train_from_iterator(
        [TEXT],
        trainers.BpeTrainer(special_tokens=SPECIAL, initial_alphabet=alphabet, show_progress=False),
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=own, bos_token=SPECIAL[0], eos_token=SPECIAL[1], pad_token=SPECIAL[1]
    )


def language_model(folder, family="llama", seed=0):
    tokenizer = byte_tokenizer()
    ids = {"vocab_size": len(tokenizer), "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": None}
    config = transformers.AutoConfig.for_model(**FAMILIES[family], **ids)
    torch.manual_seed(seed)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def smolvlm(folder):
    tokenizer = byte_tokenizer()
    pixels = transformers.Idefics3ImageProcessor(
        size={"longest_edge": 32}, max_image_size={"longest_edge": 32}
    )
    transformers.Idefics3Processor(pixels, tokenizer, 4, CHAT).save_pretrained(folder)
    config = transformers.Idefics3Config(
        vision_config=SIZES | {"image_size": 32, "patch_size": 8, "initializer_range": 0.2},
        text_config=LLAMA | {"vocab_size": len(tokenizer), "pad_token_id": 1},
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        pad_token_id=1,
        scale_factor=2,
    )
    torch.manual_seed(0)
    transformers.Idefics3ForConditionalGeneration(config).save_pretrained(folder)
    return folder
