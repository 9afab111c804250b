# @package _global_
# What the four C[aA]RNet presets share.
defaults: [plain, _self_]

hidden_dim: 1024
lr: 0.001
batch_size: 6  # 30 captions, the nearest that whole images come to 32
head:
  standardise: true  # in raw features, as the source has them, the common mean swamps the picture
augment:
  flip: 0.3
data:
  min_word_count: 1
  max_caption_length: 15
search:
  max_length: 15
trainer:
  max_epochs: 150
patience: 10
