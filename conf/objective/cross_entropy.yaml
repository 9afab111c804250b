name: cross_entropy
label_smoothing: 0.1
scheduled_sampling: 0.0  # the share of input words that are the model's own, by the last epoch
