# @package _global_
defaults:
  - override /head: mapping

decoder:
  name: language_model
  weights: openai-community/gpt2  # any causal language model, on the hub or in a folder
  revision: null  # a run stores the commit that it used
  pretrained: true
  prompt: ""  # the text after the image; SmolVLM's chat template goes around it
  tuning: lora  # or full, or frozen
  lora_rank: 16
  lora_alpha: 32.0
  bfloat16: true  # compute in bf16 where the device has it, which is faster

search:
  int8: false

data:
  tokenizer: pretrained
