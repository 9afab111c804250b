# For commands that read a checkpoint. A null search setting keeps the checkpoint's own.
defaults:
  - command
  - _self_
  - search: null

ckpt: general  # a file, a run folder, or a shipped model: general or flickr8k; [a,b] is an ensemble
trust: false  # consent to a checkpoint's components from outside carnet

search:
  method: null
  beam_size: null
  n_best: null  # captions per image
  prefix: null  # every caption begins with this text
  ban: null  # words or phrases that no caption holds, as in [dog,puppy]
  require: null  # words or phrases that every caption holds
  groups: null
  diversity_penalty: null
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
  rerank_margin: null
  int8: null
