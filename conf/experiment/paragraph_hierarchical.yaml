# @package _global_
defaults:
  - base/plain
  - override /data: stanford_paragraphs
  - override /encoder: densecap
  - override /decoder: hierarchical
  - override /head: highway
  - override /attention: none
  - override /search: greedy
  - _self_

hidden_dim: 512
encoder_dim: 1024
lr: 0.0005
batch_size: 16
monitor: val/cider
decoder:
  layers: 2
  sentence_dim: 1024
  dropout: 0.5
optimizer:
  schedule: step
  step_epochs: 5
  step_factor: 0.8
data:
  paragraphs: true
  min_word_count: 2
  max_caption_length: 31
  max_sentences: 6
search:
  min_length: 3
  max_length: 31
  max_sentences: 6
  length_penalty: 0.7
trainer:
  max_epochs: 25
  gradient_clip_val: 5.0
