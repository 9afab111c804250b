# @package _global_
defaults:
  - base/plain
  - override /data: flickr30k
  - override /encoder: vgg16
  - override /decoder: vHCAttention
  - override /search: sample
  - _self_

word_vectors: ???  # a fastText .vec file, or null to learn the embeddings
freeze_word_vectors: true
hidden_dim: 512
encoder_dim: null  # it attends to the 512-wide regions themselves
lr: 0.003
batch_size: 16
captions_per_image: 1
attention:
  gate: false
decoder:
  layers: 2
  layer_dropout: 0.3
  doubly_stochastic: 0.0
finetune:
  blocks: 1
  from_epoch: 15
search:
  top_k: 10
trainer:
  max_epochs: 20
  gradient_clip_val: 5.0
