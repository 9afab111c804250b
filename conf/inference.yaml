# For commands that read a checkpoint. A null search setting keeps the checkpoint's own.
defaults:
  - command
  - _self_
  - search: null

ckpt: ???  # a file, a run folder, or flickr8k, the shipped model; [a,b,c] is an ensemble
trust: false  # consent to a checkpoint's components from outside carnet

search:
  method: null
  beam_size: null
  length_penalty: null
  min_length: null
  max_length: null
  trigram_penalty: null
  sentences: null
  max_sentences: null
  temperature: null
  top_k: null
  top_p: null
  seed: null
  samples: null
  rerank: null
