# @package _global_
# What the two COCO presets share.
defaults: [plain, _self_]

hidden_dim: 512
lr: 0.001
batch_size: 256
captions_per_image: 1  # so that a batch is 256 captions, each with its own crop
monitor: val/bleu4
encoder:
  resize: 256
augment:
  crop: true
  flip: 0.5
decoder:
  dropout: 0.5
data:
  min_word_count: 5
trainer:
  max_epochs: 20  # the source's four passes over five captions an image

head:
  batch_norm: true
