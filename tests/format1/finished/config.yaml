hidden_dim: 12
encoder_dim: 12
attention_dim: 12
embedding_dim: 12
lr: 0.05
batch_size: 5
seed: 0
monitor: val/accuracy
patience: 5
optimizer:
  weight_decay: 0.1
  schedule: cosine
  warmup_epochs: 0.5
  step_epochs: 5
  step_factor: 0.8
  average: 0.997
finetune:
  blocks: 1
  from_epoch: 2
  lr: 0.01
augment:
  crop: false
  flip: 0.0
captions_per_image: null
word_vectors: null
freeze_word_vectors: false
search:
  beam_size: 3
  length_penalty: 0.5
  min_length: 1
  max_length: 6
  trigram_penalty: 0.0
  sentences: 0
  max_sentences: 6
  temperature: 1.0
  top_k: 0
  top_p: 1.0
  seed: 0
  samples: 64
  rerank: 0.0
  method: beam
resume: null
init_from: null
trust: false
checkpoint_minutes: 30
score_test: true
meteor: false
data:
  encoding: utf-8
  splits:
  - 0.6
  - 0.3
  - 0.1
  split_seed: 0
  max_bad_fraction: 0.01
  tokenizer: words
  min_word_count: 1
  max_caption_length: 40
  paragraphs: false
  max_sentences: 6
  join_captions: false
  workers: null
  name: table
  root: /data/shapes/dataset
  captions: /data/shapes/captions.csv
  images: null
  image_column: null
  caption_column: null
  id_column: null
  split_column: null
encoder:
  name: dinov2
  weights: tiny-dinov2
  pretrained: false
  size: null
  resize: null
  grid: null
  bfloat16: false
head:
  name: grid
  encoder_dim: 12
  standardise: true
  dropout: 0
  layer_norm: false
  pooled_region: true
attention:
  name: soft
  attention_dim: 12
  gate: true
decoder:
  name: vHCAttention
  embedding_dim: 12
  hidden_dim: 12
  layers: 1
  layer_norm: true
  dropout: 0
  layer_dropout: 0.0
  doubly_stochastic: 0.0
objective:
  name: cross_entropy
  label_smoothing: 0.1
  scheduled_sampling: 0.0
trainer:
  max_epochs: 4
  accelerator: auto
  devices: 1
  num_nodes: 1
  strategy: auto
  precision: auto
  gradient_clip_val: null
